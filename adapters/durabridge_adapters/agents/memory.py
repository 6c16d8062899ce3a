"""What a conversation remembers. It is kept in the results of steps, which no client sees.

A turn stores only the messages that it added, so a conversation takes the space of its transcript. If the framework has
rewritten the earlier ones, as a summary does, the turn stores them all, and later turns read no further back.
"""

import base64
from collections.abc import Callable, Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, Final

from durabridge import Context, FilePart
from durabridge_adapters.agents.prompt import Attachment

_FILE: Final = "durabridge:file"
_ALPHABETS: Final = {"standard": base64.b64encode, "url": base64.urlsafe_b64encode}

_to_keep: Final[ContextVar[Any]] = ContextVar("to_keep")


@dataclass(frozen=True, slots=True)
class Entry:
    """What one turn left. One that did not finish has no messages, but a note that says what it had done."""

    messages: list[Any] = field(default_factory=list)
    replaces_earlier: bool = False
    unfinished: str = ""
    has_state: bool = False  # which is kept apart, since only the latest is read
    has_files: bool = False


class ConversationMemory:
    """`messages` and `state` are JSON, in whatever form the adapter gives them."""

    def __init__(self, ctx: Context, name: str) -> None:
        self.messages: list[Any] = []
        self.state: Any = None
        self.unfinished: list[str] = []  # the notes of the turns that have failed since the last that finished
        self._ctx = ctx
        self._name = name
        self._files: dict[str, dict[str, str]] = {}  # a file in base64, and the reference that is stored for it

    async def recall(self) -> None:
        entries = await self._ctx.earlier(self._name, Entry, back_to=lambda entry: entry.replaces_earlier)
        for entry in entries:
            self.unfinished = [*self.unfinished, entry.unfinished] if entry.unfinished else []
            self.messages += entry.messages
        if any(entry.has_state for entry in entries):
            [self.state] = await self._ctx.earlier(f"{self._name} state", back_to=lambda _: True)
        if any(entry.has_files for entry in entries):
            self.messages, self.state = await self._with_files([self.messages, self.state])

    async def keep(self, messages: list[Any], state: Any, attachments: Iterable[Attachment]) -> None:
        for file in attachments:
            self._note_file(file.id, file.data)
        known = len(self.messages)
        is_rewritten = messages[:known] != self.messages
        added = self._without_files(messages if is_rewritten else messages[known:])
        if state is not None:
            await self._record(f"{self._name} state", self._without_files(state), Any)
        entry = Entry(added, is_rewritten, has_state=state is not None, has_files=bool(self._files))
        await self._record(self._name, entry, Entry)

    async def keep_unfinished(self, note: str) -> None:
        await self._record(self._name, Entry(unfinished=note), Entry)

    async def _record(self, name: str, value: Any, returns: Any) -> None:
        _to_keep.set(value)  # not an argument, since messages hold times and ids that differ in a replay
        await self._ctx.step(name, _kept, returns=returns, free=True)

    # A file's bytes are stored with the message that brought it, and may be larger than a step's result can be.
    # Frameworks write them in base64, alone or at the end of a data URL.

    def _note_file(self, id: str, data: bytes) -> None:
        for alphabet, encode in _ALPHABETS.items():
            if data:
                self._files[encode(data).decode()] = {_FILE: id, "alphabet": alphabet}

    def _without_files(self, value: Any) -> Any:
        def reference(text: Any) -> Any:
            encoded = text.rpartition(",")[2] if isinstance(text, str) else ""
            if encoded not in self._files:
                return text
            return self._files[encoded] | {"prefix": text.removesuffix(encoded)}

        return _mapped(value, reference) if self._files else value

    async def _with_files(self, value: Any) -> Any:
        files: dict[str, bytes] = {}
        _mapped(value, lambda leaf: _is_reference(leaf) and files.setdefault(leaf[_FILE], b""))
        for id in files:
            files[id] = await self._ctx.read(FilePart("a file of an earlier turn", "", id=id))
            self._note_file(id, files[id])

        def text(leaf: Any) -> Any:
            if not _is_reference(leaf):
                return leaf
            return leaf["prefix"] + _ALPHABETS[leaf["alphabet"]](files[leaf[_FILE]]).decode()

        return _mapped(value, text)


async def _kept() -> Any:
    return _to_keep.get()


def _is_reference(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == {_FILE, "alphabet", "prefix"}


def _mapped(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [_mapped(item, change) for item in value]
    if isinstance(value, dict) and not _is_reference(value):
        return {key: _mapped(item, change) for key, item in value.items()}
    return change(value)
