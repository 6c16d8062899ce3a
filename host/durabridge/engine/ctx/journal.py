"""`ctx.journal`: direct access to what clients see, for adapters that bring events of their own."""

from dataclasses import replace

from durabridge.contract import REPLY, Chunk, Content, FilePart, Message, Part, Question
from durabridge.contract.content import in_pieces
from durabridge.engine.ctx.calls import Calls
from durabridge.engine.ctx.entering import enter, read
from durabridge.engine.files.blobs import PIECE_BYTES
from durabridge.engine.runs.attempts import current_attempt


class Journal:
    """Nothing here is recorded or replayed. Whoever uses it must take back what an interrupted run wrote."""

    def __init__(self, calls: Calls) -> None:
        self._run = calls.run

    @property
    def revision(self) -> int:
        """The id of the latest event on disk."""
        return self._run.ledger.header.task.revision

    @property
    def cancel_requested(self) -> bool:
        return self._run.ledger.header.cancel_requested

    async def read(self, revision: int | None = None) -> Content:
        await enter(self._run)
        ledger = self._run.ledger
        return await read(self._run, ledger.content(ledger.key, self.revision if revision is None else revision))

    async def emit(self, body: Message | Chunk) -> None:
        await enter(self._run)
        if isinstance(body, Chunk) and body.artifact.name == REPLY:
            raise ValueError(f"The artifact {REPLY!r} is written by ctx.write and by returning.")
        if isinstance(body, Chunk):
            body = replace(body, artifact=replace(body.artifact, parts=await self._kept(body.artifact.parts)))
        self._run.draft.emit(body)

    async def report(self, message: Message | None) -> None:
        """Like `ctx.progress`, with more than text."""
        await enter(self._run)
        self._run.draft.report(message or "")

    def end_with(self, message: Message) -> None:
        """The message of the final status, if the function now returns or raises `TaskError`."""
        self._run.draft.last_word = message

    def show(self, question: Question) -> None:
        """Open a question and carry on. A later `ctx.ask` of the same id takes the answer."""
        self._run.draft.open(question)

    def withdraw(self, question_id: str) -> None:
        self._run.draft.withdraw(question_id)

    def stay(self) -> None:
        """In a nested step that must not run twice: it keeps its worker, however long its calls wait."""
        attempt = current_attempt.get()
        if attempt and attempt.nest:
            attempt.nest.lookout.must_stay = True

    async def _kept(self, parts: tuple[Part, ...]) -> tuple[Part, ...]:
        """Large files are stored ahead, so that the commit stays small."""
        kept = []
        for part in parts:
            if isinstance(part, FilePart) and part.data and len(part.data) > PIECE_BYTES:
                part = await read(self._run, self._run.ledger.keep_file(part, in_pieces(part.data)))
            kept.append(part)
        return tuple(kept)
