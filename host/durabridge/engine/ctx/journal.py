"""`ctx.journal`: direct access to what clients see, for adapters that bring events of their own."""

from collections.abc import Iterator
from contextlib import contextmanager

from durabridge.contract import REPLY, Chunk, Content, Message, Question
from durabridge.engine.runs.run import Run


class Journal:
    """Nothing here is recorded or replayed. Whoever uses it must take back what an interrupted run wrote."""

    def __init__(self, run: Run) -> None:
        self._run = run

    @property
    def revision(self) -> int:
        """The id of the latest event on disk."""
        return self._run.ledger.header.task.revision

    @property
    def cancel_requested(self) -> bool:
        return self._run.ledger.header.cancel_requested

    async def read(self, revision: int | None = None) -> Content:
        await self._run.enter()
        ledger = self._run.ledger
        return await self._run.attend(ledger.content(ledger.key, self.revision if revision is None else revision))

    async def emit(self, body: Message | Chunk) -> None:
        await self._run.enter()
        if isinstance(body, Chunk) and body.artifact.name == REPLY:
            raise ValueError(f"The artifact {REPLY!r} is written by ctx.write and by returning.")
        self._run.draft.emit(body)

    async def report(self, message: Message | None) -> None:
        """Like `ctx.progress`, with more than text."""
        await self._run.enter()
        self._run.draft.report(message or "")

    def end_with(self, message: Message) -> None:
        """The message of the final status, if the function now returns or raises `TaskError`."""
        self._run.draft.last_word = message

    def show(self, question: Question) -> None:
        """Open a question and carry on. A later `ctx.ask` of the same id takes the answer."""
        self._run.draft.open(question)

    def withdraw(self, question_id: str) -> None:
        self._run.draft.withdraw(question_id)

    @contextmanager
    def one_piece_of_work(self) -> Iterator[None]:
        """Around a step that waits for other steps: a shutdown gives them its time, too."""
        self._run.must_go_on = True
        try:
            yield
        finally:
            self._run.must_go_on = False
