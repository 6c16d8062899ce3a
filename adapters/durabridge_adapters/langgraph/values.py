"""LangGraph's values: as they are recorded, and as they tell one call from another."""

import dataclasses
import re
import uuid
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, Final

from langchain_core.messages import BaseMessage, SystemMessage
from langgraph.types import Command, Overwrite, Send
from pydantic import BaseModel
from pydantic_core import to_jsonable_python

_CLOCK: Final = re.compile(r"\d{4}-\d\d-\d\d|\d+:\d\d[\d:.]*|\d{9,}(\.\d+)?")
_LATEST: Final = 3


@dataclass(frozen=True, slots=True)
class Sent:
    """A `Send`."""

    node: str
    arg: Any
    timeout: Any


@dataclass(frozen=True, slots=True)
class Given:
    """One of the messages that the node was given, or else `instead`, under that one's id."""

    index: int
    instead: Any = None


class Transcript:
    """The messages that a node is given.

    Many nodes return them all, so a record refers to them, by position since ids may differ in a replay.
    Some nodes change them in place, as guardrails do, so a record has those changes too.
    """

    def __init__(self, state: Any) -> None:
        self._messages = messages_in(state)
        self._before: list[BaseMessage] = []

    def watch(self) -> None:
        latest = len(self._messages) - _LATEST
        self._before = [it.model_copy(deep=index >= latest) for index, it in enumerate(self._messages)]

    def edits(self) -> dict[int, Any]:
        pairs = enumerate(zip(self._messages, self._before, strict=True))
        return {index: now for index, (now, before) in pairs if vars(now) != vars(before)}

    def apply(self, edits: Mapping[int, Any]) -> None:
        for index, edited in edits.items():
            message = self._messages[index]
            vars(message).update(vars(edited), id=message.id)

    def packed(self, value: Any) -> Any:
        positions = {it.id: index for index, it in enumerate(self._messages) if it.id}
        fresh_ids: defaultdict[int, str] = defaultdict(lambda: str(uuid.uuid4()))  # a message may be in it twice

        def pack(it: Any) -> Any:
            if isinstance(it, Send):
                return Sent(it.node, _mapped(it.arg, pack), it.timeout)
            if not isinstance(it, BaseMessage):
                return it
            if it.id not in positions:
                return it if it.id else it.model_copy(update={"id": fresh_ids[id(it)]})
            index = positions[it.id]
            return Given(index, None if it == self._messages[index] else it)

        return _mapped(value, pack)

    def unpacked(self, value: Any) -> Any:
        def unpack(it: Any) -> Any:
            if isinstance(it, Sent):
                return Send(it.node, _mapped(it.arg, unpack), timeout=it.timeout)
            if not isinstance(it, Given):
                return it
            given = self._messages[it.index]
            return given if it.instead is None else it.instead.model_copy(update={"id": given.id})

        return _mapped(value, unpack)


def messages_in(state: Any) -> list[BaseMessage]:
    messages = state.get("messages") if isinstance(state, dict) else getattr(state, "messages", state)
    return [it for it in messages if isinstance(it, BaseMessage)] if isinstance(messages, list) else []


def content_of(value: Any, depth: int = 20) -> Any:
    """As JSON, without what differs in a replay: ids, the time in instructions, and objects that are not data."""
    if isinstance(value, SystemMessage):
        return _CLOCK.sub("", value.text)
    if isinstance(value, BaseMessage):
        calls = [[it["name"], it["args"]] for it in getattr(value, "tool_calls", ())]
        value = [value.type, value.content, calls]
    elif isinstance(value, BaseModel):  # a default may be a time or a fresh id
        value = {name: it for name, it in value if name in value.model_fields_set}
    elif dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = getattr(value, "__dict__", {})
    if not depth:
        return None
    if isinstance(value, dict):
        return {str(key): content_of(it, depth - 1) for key, it in value.items()}
    if isinstance(value, list | tuple):
        return [content_of(it, depth - 1) for it in value]
    if isinstance(value, set | frozenset):
        return sorted(repr(content_of(it, depth - 1)) for it in value)
    return value if isinstance(value, str) else as_json(value)


def as_json(value: Any) -> Any:
    return to_jsonable_python(
        value, bytes_mode="base64", fallback=lambda it: getattr(it, "__name__", type(it).__name__)
    )


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if type(value) in (list, tuple):
        return type(value)(_mapped(it, change) for it in value)
    if type(value) is dict:
        return {key: _mapped(it, change) for key, it in value.items()}
    if isinstance(value, Command):
        return replace(value, update=_mapped(value.update, change), goto=_mapped(value.goto, change))
    if isinstance(value, Overwrite):
        return Overwrite(_mapped(value.value, change))
    return change(value)
