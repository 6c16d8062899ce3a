"""The streamed reply, kept free of doubled or spliced text through retries and crashes.

Every run builds the reply from nothing: the function writes again, and a recorded step gives back the
text it wrote. What goes out is the difference from what clients already have. If the run is only
catching up there is none; if it adds, an appending chunk; if it disagrees, a replacing one.
"""

from collections import deque
from dataclasses import dataclass, field
from typing import TypeAlias

from durabridge.contract import REPLY, Artifact, Chunk, Part, TextPart

Place: TypeAlias = tuple[float, ...]
"""Where a text begins: after which turn, after how many of the function's own writes, and in which order there."""


@dataclass(eq=False, slots=True)
class Passage:
    """The text of one attempt at a step. That of a step inside a step is a piece of the `outer` one's."""

    pieces: "list[str | Passage]" = field(default_factory=list)
    closed: bool = False
    place: Place = (0, 0)
    outer: "Passage | None" = None
    has_inner: bool = False

    @property
    def text(self) -> str:
        """As far as the end of its first piece that is still being written."""
        if not self.has_inner:
            text = "".join(self.pieces)  # type: ignore[arg-type]
            self.pieces[:] = [text] if text else []  # or each commit of a long stream would join every write again
            return text
        texts = []
        for piece in self.pieces:
            texts.append(piece if isinstance(piece, str) else piece.text)
            if not (isinstance(piece, str) or piece.closed):
                break
        return "".join(texts)

    @property
    def outermost(self) -> "Passage":
        return self.outer.outermost if self.outer else self


class ReplyText:
    def __init__(self, published: str) -> None:
        self._published = published
        self._catching_up = True
        self._replayed: list[Passage] | None = []
        self.size = 0
        self.own_writes = 0  # by the function, outside its steps
        self._settled = ""
        # In the order of their first writes. Only the first is shown, so parallel steps do not interleave.
        self._passages: deque[Passage] = deque()

    def write(self, text: str, passage: Passage) -> None:
        if not text:
            return
        if not passage.pieces:
            self._begin(passage)
        passage.pieces.append(text)
        self.size += len(text.encode())

    def end_replay(self) -> None:
        """Steps give their text back as they end. It was shown in the order in which they began to write."""
        self._passages.extend(sorted(self._replayed or (), key=lambda passage: passage.place))
        self._replayed = None

    def retract(self, passage: Passage, *, is_coming_back: bool = False) -> None:
        passage.closed = True
        if passage.pieces:
            self.size -= len(passage.text.encode())
            passage.pieces.clear()
            self._catching_up = is_coming_back

    def changes(self, *, caught_up: bool = False) -> tuple[Chunk, ...]:
        """What clients lack. Once the run has `caught_up`, any text beyond its own is from a dead attempt."""
        if caught_up:
            self.end_replay()
        text = self._text()
        if text == self._published or self._replayed is not None:
            return ()
        if self._catching_up and not caught_up and self._published.startswith(text):
            return ()
        return (self._publish(text, last=False),)

    def finish(self, result: Part | None) -> tuple[Chunk, ...]:
        if result is not None and not isinstance(result, TextPart):
            return (Chunk(Artifact(REPLY, (result,))),)
        self.end_replay()
        text = result.text if result else self._text()
        return (self._publish(text, last=True),) if result or text or self._published else ()

    def _begin(self, passage: Passage) -> None:
        outer = passage.outer
        if outer is None:
            (self._passages if self._replayed is None else self._replayed).append(passage)
            return
        if not outer.pieces:
            self._begin(outer)
        outer.pieces.append(passage)
        outer.has_inner = True

    def _text(self) -> str:
        closed: list[str] = []
        while self._passages and self._passages[0].closed:
            closed.append(self._passages.popleft().text)
        self._settled += "".join(closed)
        return self._settled + (self._passages[0].text if self._passages else "")

    def _publish(self, text: str, *, last: bool) -> Chunk:
        append = bool(self._published) and text.startswith(self._published)
        news = text[len(self._published) :] if append else text
        self._published = text
        return Chunk(Artifact(REPLY, (TextPart(news),)), append=append, last=last)
