"""How users' values cross a crash: as JSON, by their annotation."""

import inspect
import json
import math
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from functools import lru_cache, partial
from types import GenericAlias, SimpleNamespace
from typing import Any, Final, get_args, get_origin, get_type_hints

from jsonschema import Draft202012Validator
from pydantic import (
    ConfigDict,
    PydanticUserError,
    Secret,
    SecretBytes,
    SecretStr,
    TypeAdapter,
    ValidationError,
)

from durabridge.contract import Schema
from durabridge.engine.errors import OverLimit
from durabridge.settings import Settings

_CONFIG: Final = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
_SECRETS: Final = (Secret, SecretStr, SecretBytes)
_ADVICE: Final = {
    "bytes": "bytes would come back as text. Annotate the return type, or pass returns=.",
    "not finite": "NaN or infinity would be lost. Give the model ConfigDict(ser_json_inf_nan='constants').",
    "secret": "A pydantic secret would be recorded as asterisks. Keep secrets in ctx.state.",
}


class Codec:
    """JSON for one annotation."""

    def __init__(self, annotation: Any) -> None:
        # Inside a tuple, because pydantic takes no config for a model or a dataclass by itself.
        boxed: Any = GenericAlias(tuple, annotation)
        try:
            self._boxed: TypeAdapter[Any] = TypeAdapter(boxed, config=_CONFIG)
        except PydanticUserError as error:
            raise TypeError(f"{annotation!r} cannot be stored as JSON. Use plain data or a model.") from error

    def record(self, value: Any) -> str:
        """For `restore`, by field name, since a model's aliases need not read back what they write."""
        options: dict[str, Any] = {"round_trip": True, "by_alias": False, "warnings": False}
        text = self._boxed.dump_json((value,), **options).decode()[1:-1]
        try:
            restored = self.restore(text)
        except ValidationError as error:
            raise TypeError(f"The result does not fit the return annotation: {explain(error, skip=1)}") from None
        if not (value is None or isinstance(value, str | int)):
            before, after = (Counter(_fragile(self._boxed.dump_python((it,), **options))) for it in (value, restored))
            for lost in before - after:
                raise TypeError(_ADVICE[lost])
        return text

    def restore(self, text: str) -> Any:
        return self._boxed.validate_json(f"[{text}]", by_alias=False, by_name=True)[0]

    def accept(self, data: Any) -> Any:
        """A client's JSON, as the annotation's type."""
        return self._boxed.validate_json(json.dumps([data]), by_name=True)[0]

    def publish(self, value: Any, settings: Settings) -> Any:
        """A value that must fit the annotation, as JSON for clients. JSON has no NaN, so that is text."""
        checked = self._boxed.validate_python((value,), by_name=True)
        text = self._boxed.dump_json(checked, by_alias=True)[1:-1]
        if len(text) > settings.max_result_bytes:
            raise OverLimit(settings.over("max_result_bytes", "The size of a result"))
        if settings.is_too_deep(text):
            raise OverLimit(settings.over("max_json_depth", "The depth of a result"))
        spelled: list[str] = []

        def spell(word: str) -> str:
            spelled.append(word)
            return word

        data = json.loads(text, parse_constant=spell)
        if b"null" in text or spelled:
            lost = list(_fragile(self._boxed.dump_python(checked))).count("not finite") > len(spelled)
            if lost or (spelled and not Draft202012Validator(self.schema(output=True)).is_valid(data)):
                raise TypeError("JSON has no NaN or infinity, and the annotation has no room for them as text.")
        return data

    def schema(self, *, output: bool = False) -> Schema:
        boxed = self._boxed.json_schema(mode="serialization" if output else "validation")
        schema: Schema = boxed["prefixItems"][0]
        definitions = boxed.get("$defs", {})
        if "$ref" in schema:  # clients look for `type` at the top
            name = schema.pop("$ref").rpartition("/")[2]
            schema = definitions[name] | schema
            if f'"#/$defs/{name}"' not in json.dumps(definitions):
                del definitions[name]
        return schema | {"$defs": definitions} if definitions else schema


@lru_cache(maxsize=1024)
def _cached_codec(annotation: Any, spelling: str) -> Codec:
    """By its spelling too: `A | B` equals `B | A`, and pydantic prefers the first member that fits."""
    return Codec(annotation)


def codec_for(annotation: Any) -> Codec:
    try:
        hash(annotation)
    except TypeError:
        return Codec(annotation)
    return _cached_codec(annotation, repr(annotation))


def return_type(fn: Callable[..., Any]) -> Any:
    """Only the return annotation is evaluated, so parameters may use names imported for type checking."""
    while isinstance(fn, partial):
        fn = fn.func
    if isinstance(fn, type):
        return Any
    fn = inspect.unwrap(fn if inspect.isroutine(fn) else type(fn).__call__)
    annotation = getattr(fn, "__annotations__", {}).get("return", Any)
    module = sys.modules.get(getattr(fn, "__module__", ""))
    scope = getattr(fn, "__globals__", vars(module) if module else {})
    try:
        hint = get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), scope, include_extras=True)["it"]
    except NameError as error:
        raise TypeError(f"Cannot resolve the return annotation {annotation!r}. Pass returns=.") from error
    return get_args(hint)[-1] if get_origin(hint) in (Awaitable, Coroutine) else hint


def explain(error: ValidationError, *, skip: int = 0) -> str:
    """Where and what, without the offending value, which may be private."""
    problems = [(".".join(map(str, problem["loc"][skip:])), problem["msg"]) for problem in error.errors()[:10]]
    return "; ".join(f"{where}: {what}" if where else what for where, what in problems)


def _fragile(value: Any) -> Iterator[str]:
    """What JSON can turn into something else without a word."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset):
        for item in value:
            yield from _fragile(item)
    elif isinstance(value, bytes):
        yield "bytes"
    elif isinstance(value, float) and not math.isfinite(value):
        yield "not finite"
    elif isinstance(value, _SECRETS) and value.get_secret_value() not in ("**********", b"**********"):
        yield "secret"


def printable(text: str) -> str:
    """Text that UTF-8 can carry. File names and the errors that quote them may hold lone surrogates."""
    return text.encode(errors="backslashreplace").decode()
