"""Puts questions to the user, a line for each value, until the answers fit their schemas."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from typing import Any, Final

from durabridge.cli.call import schemas
from durabridge.cli.call.inputs import parse_json
from durabridge.cli.call.terminal import Terminal
from durabridge.contract import Answer, DataPart, Question, Schema

DECLINE: Final = "/decline"
MAX_DEPTH: Final = 4
"""Objects nested deeper, as those of a recursive model are, are asked for as JSON."""

_BOOLEANS: Final = {"y": True, "yes": True, "true": True, "n": False, "no": False, "false": False}
_LEFT_OUT: Final = object()


class _Declined(Exception):
    pass


class Prompter:
    def __init__(self, terminal: Terminal, *, may_decline: bool = False) -> None:
        self._terminal = terminal
        self._may_decline = may_decline

    async def ask(self, question: Question) -> Answer:
        """Raises EOFError at the end of input."""
        self._terminal.say(f"{'Sign-in needed: ' if question.auth else ''}{question.prompt}")
        for part in question.message.parts if question.message else ():
            if isinstance(part, DataPart):
                self._terminal.say(f"  {schemas.spell(part.data)}")
        try:
            if question.approval:
                return Answer(await self._decision(question.approval.tool, question.approval.details))
            return Answer(await self._value("", question.schema, question.schema, required=True))
        except _Declined:
            return Answer(declined=True)

    async def _decision(self, tool: str, details: dict[str, Any]) -> dict[str, Any]:
        for name, value in details.items():
            self._terminal.say(f"  {name}: {json.dumps(value, ensure_ascii=False)}")
        while True:
            line = (await self._line(f"Approve{f' {tool}' if tool else ''}? [yes / no / no, REASON] >")).strip()
            if line.casefold() in ("y", "yes"):
                return {"approved": True}
            if found := re.fullmatch(r"no?(?:[\s,.:]+(.*))?", line, re.IGNORECASE):
                return {"approved": False} | ({"reason": found[1]} if found[1] else {})
            self._terminal.say("Answer yes or no.")

    async def _value(self, path: str, schema: Schema, root: Schema, *, required: bool) -> Any:
        options = schemas.options(schema, root)
        if len(options) != 1 or not options[0].get("properties") or path.count(".") >= MAX_DEPTH:
            return await self._scalar(path, schema, root, required=required)
        if not required and not await self._scalar(f"Give {path}?", {"type": "boolean"}, {}, required=True):
            return _LEFT_OUT
        fields = schemas.fields(options[0])
        is_scalar = list(fields) == ["value"]  # MCP wraps a single value in such a form
        value = {}
        for name, field in fields.items():
            inner = f"{path}.{name}" if path else "" if is_scalar else name
            found = await self._value(inner, field, root, required=name in options[0].get("required", ()))
            if found is not _LEFT_OUT:
                value[name] = found
        return value

    async def _scalar(self, label: str, schema: Schema, root: Schema, *, required: bool) -> Any:
        if description := schema.get("description"):
            self._terminal.say(f"  {description}")
        choices = schemas.choices(schema, root)
        for value, title in choices:
            if title:
                self._terminal.say(f"  {schemas.spell(value)}: {title}")
        kind = schemas.kind(schema, root)
        hints = [{"boolean": "yes / no", "string": ""}.get(kind, kind)]
        default = schema.get("default")
        if default is not None:
            hints.append(f"default {schemas.spell(default)}")
        elif not required:
            hints.append("optional")
        hint = ", ".join(filter(None, hints))
        while True:
            line = await self._line(" ".join(filter(None, (label, hint and f"[{hint}]", ">"))))
            if not line.strip():
                if default is not None or not required:
                    return _LEFT_OUT if default is None else default
                if schemas.misfit(None, schema, root) is None and not schemas.takes_text(schema, root):
                    return None
                self._terminal.say(
                    'An answer is needed. For empty text, type "".' if kind == "string" else "An answer is needed."
                )
                continue
            readings = list(_readings(line, schema, root))
            problems = [schemas.misfit(it, schema, root) for it in readings]
            if None in problems:
                return readings[problems.index(None)]
            self._terminal.say(f"That does not fit: {problems[0]}.")

    async def _line(self, prompt: str) -> str:
        while True:
            try:
                line = await self._terminal.ask(prompt)
            except UnicodeDecodeError as error:
                self._terminal.say(f"That is not valid {error.encoding}.")
                continue
            if self._may_decline and line.strip() == DECLINE:
                raise _Declined
            return line


def _readings(line: str, schema: Schema, root: Schema) -> Iterator[Any]:
    """What the line may mean, the likeliest first."""
    word = line.strip()
    options = schemas.options(schema, root)
    kinds = {it.get("type") for it in options}
    choices = schemas.choices(schema, root)
    yield from (value for value, _ in choices if value == word)
    for value, title in choices:
        if word.casefold() in (schemas.spell(value).casefold(), title.casefold()):
            yield value
    if "boolean" in kinds and word.casefold() in _BOOLEANS:
        yield _BOOLEANS[word.casefold()]
    if kinds != {"string"} or word == '""':
        with suppress(ValueError):
            parsed = parse_json(word)
            if kinds != {"array"} or isinstance(parsed, list):
                yield parsed
    for items in (it.get("items") for it in options if it.get("type") == "array" and not word.startswith("[")):
        inner = items if isinstance(items, dict) and items.get("type") != "array" else {}
        yield [next(_readings(it.strip(), inner, root)) if inner else it.strip() for it in word.split(",")]
    yield line
