"""Assembles a task's artifacts. Their text is the reply; so is their data, if there is nothing else."""

import json
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from durabridge.cli.call.terminal import Terminal
from durabridge.contract import REPLY, Artifact, Chunk, DataPart, FilePart, TextPart


class ReplyPrinter:
    """A screen gets text as it comes. A pipe gets it at the end, since what is written there cannot be taken back."""

    def __init__(self, terminal: Terminal, *, live: bool) -> None:
        self.live = live
        self._terminal = terminal
        self._artifacts: dict[str, list[Artifact]] = {}
        self._shown: list[str] = []
        self._open: str | None = None  # the artifact whose text ends what is shown

    def take(self, chunk: Chunk) -> None:
        name = chunk.artifact.name
        if chunk.append:
            self._artifacts.setdefault(name, []).append(chunk.artifact)
        else:
            self._artifacts[name] = [chunk.artifact]
        if self.live and chunk.append and name == self._open:
            self._show(_text_of([chunk.artifact]))
        elif self.live:
            self._catch_up()

    @property
    def text(self) -> str:
        texts = list(filter(None, map(_text_of, self._artifacts.values())))
        return "".join(it if it.endswith("\n") else it + "\n" for it in texts[:-1]) + "".join(texts[-1:])

    @property
    def value(self) -> Any:
        """Text, data, a list if there are several pieces of data, or None."""
        data = [part.data for part in self._data()]
        return self.text or (data[0] if len(data) == 1 else data or None)

    def attachments(self) -> list[FilePart]:
        """The files, and as JSON files the data that is not the reply."""
        files, own = [], self._data()
        for artifact, part in self._parts():
            name = (artifact.extra or {}).get("name") or artifact.name
            if isinstance(part, FilePart):
                files.append(replace(part, filename=part.filename or name))
            elif isinstance(part, DataPart) and not any(part is it for it in own):
                files.append(FilePart.of(name, "application/json", json.dumps(part.data, ensure_ascii=False).encode()))
        return files

    def finish(self) -> None:
        """Write whatever of the reply has not been written."""
        if not self.live:
            self._terminal.write(self.text)
        for part in self._data():
            self._terminal.write(json.dumps(part.data, indent=2, ensure_ascii=False) + "\n")
        self._terminal.end_line()

    def _parts(self) -> Iterator[tuple[Artifact, TextPart | DataPart | FilePart]]:
        return ((chunks[0], part) for chunks in self._artifacts.values() for it in chunks for part in it.parts)

    def _data(self) -> list[DataPart]:
        found = [] if self.text else [(it, part) for it, part in self._parts() if isinstance(part, DataPart)]
        return [part for it, part in found if it.name == REPLY] or [part for _, part in found]

    def _catch_up(self) -> None:
        text, shown = self.text, "".join(self._shown)
        if not text.startswith(shown):
            self._terminal.say("(The server took back the text above.)")
            self._shown, shown = [], ""
        self._show(text[len(shown) :])
        self._open = next((name for name, it in reversed(self._artifacts.items()) if _text_of(it)), None)

    def _show(self, text: str) -> None:
        self._shown.append(text)
        self._terminal.write(text)


def _text_of(chunks: list[Artifact]) -> str:
    return "".join(part.text for chunk in chunks for part in chunk.parts if isinstance(part, TextPart))
