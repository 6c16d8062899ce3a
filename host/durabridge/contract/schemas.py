"""The little that the gateway and the bridges need to read out of a JSON Schema."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, TypeAlias
from urllib.parse import unquote

Schema: TypeAlias = dict[str, Any]

FILE_FORMAT: Final = "durabridge-file"
"""The `format` of a string that is the id of a file."""

MESSAGE_FORMAT: Final = "durabridge-message"
"""The `format` of a string that is the text of a message, all of which the task gets."""

PROMPT_KEYWORD: Final = "x-prompt"


@dataclass(frozen=True, slots=True)
class Ask:
    """`Annotated[str, Ask("Your name?")]`: if a client leaves this out, its user is asked before a task is made."""

    prompt: str

    def __get_pydantic_json_schema__(self, schema: Any, handler: Callable[[Any], Schema]) -> Schema:
        return handler(schema) | {PROMPT_KEYWORD: self.prompt}


def message_parameter(schema: Schema) -> str | None:
    """Find the parameter in a task's input schema that takes the client's whole message, if there is one."""
    parameters = schema.get("properties", {})
    return next((name for name, it in parameters.items() if it.get("format") == MESSAGE_FORMAT), None)


def alternatives(schema: Schema | bool, root: Schema) -> list[Schema]:
    """The plain schemas that a value may match, with local references and unions opened up."""
    if isinstance(schema, bool):
        return [{}] if schema else []
    if reference := schema.get("$ref"):
        target = root.get("$defs", {}).get(reference.rpartition("/")[2], {})
        siblings = {keyword: value for keyword, value in schema.items() if keyword != "$ref"}
        return alternatives(target | siblings, root)
    if union := schema.get("anyOf") or schema.get("oneOf"):
        return [plain for member in union for plain in alternatives(member, root)]
    return [schema]


def referenced(reference: str, root: Schema) -> Any:
    """What a `$ref` points to within its own document, or None."""
    if reference != "#" and not reference.startswith("#/"):
        return None
    found: Any = root
    for step in unquote(reference).split("/")[1:]:
        name = step.replace("~1", "/").replace("~0", "~")
        try:
            found = found[int(name) if isinstance(found, list) else name]
        except (LookupError, TypeError, ValueError):
            return None
    return found
