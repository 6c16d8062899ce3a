"""The streamed reply, kept free of doubled or spliced text through retries and crashes.

Every run builds the reply from nothing: the function writes again, and a recorded step gives back the
text it wrote. What goes out is the difference from what clients already have. If the run is only
catching up there is none; if it adds, an appending chunk; if it disagrees, a replacing one.
"""

from collections import deque
from dataclasses import dataclass, field

from durabridge.contract import REPLY, Artifact, Chunk, Part, TextPart


@dataclass(eq=False, slots=True)
class Passage:
    """The text of one attempt at a step."""

    pieces: list[str] = field(default_factory=list)
    closed: bool = False


class ReplyText:
    def __init__(self, published: str) -> None:
        self._published = published
        self._catching_up = True
        self._settled = ""
        # In the order of their first writes. Only the first is shown, so parallel steps do not interleave.
        self._passages: deque[Passage] = deque()

    def write(self, text: str, passage: Passage | None = None) -> None:
        if not text:
            return
        passage = passage or Passage(closed=True)
        if not passage.pieces:
            self._passages.append(passage)
        passage.pieces.append(text)

    def retract(self, passage: Passage) -> None:
        passage.closed = True
        if passage.pieces:
            passage.pieces.clear()
            self._catching_up = False

    def changes(self, *, caught_up: bool = False) -> tuple[Chunk, ...]:
        """What clients lack. Once the run has `caught_up`, any text beyond its own is from a dead attempt."""
        text = self._text()
        if text == self._published:
            return ()
        if self._catching_up and not caught_up and self._published.startswith(text):
            return ()
        return (self._publish(text, last=False),)

    def finish(self, result: Part | None) -> tuple[Chunk, ...]:
        if result is not None and not isinstance(result, TextPart):
            return (Chunk(Artifact(REPLY, result)),)
        text = result.text if result else self._text()
        return (self._publish(text, last=True),) if result or text or self._published else ()

    def _text(self) -> str:
        closed: list[str] = []
        while self._passages and self._passages[0].closed:
            closed += self._passages.popleft().pieces
        self._settled += "".join(closed)
        return self._settled + "".join(self._passages[0].pieces if self._passages else ())

    def _publish(self, text: str, *, last: bool) -> Chunk:
        append = bool(self._published) and text.startswith(self._published)
        news = text[len(self._published) :] if append else text
        self._published = text
        return Chunk(Artifact(REPLY, TextPart(news)), append=append, last=last)
