"""What a run has to write and has not yet written. Many calls share one commit."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable
from typing import Final

from durabridge.contract import Chunk, Content, EventBody, Message, Question, Status, TextPart, join
from durabridge.engine.budgets.model import Spending
from durabridge.engine.runs.ledger import Ledger, StagedCall
from durabridge.engine.runs.reply import ReplyText
from durabridge.engine.task.commands import Checkpoint, Ending
from durabridge.engine.task.records import PROBLEM
from durabridge.engine.task.revising import revised
from durabridge.stores import Records, Section

BATCH_SECONDS: Final = 0.025
"""How long staged work may wait to share a commit before it gets one of its own."""

_BLANK: Final = Checkpoint(lease="")


class Draft:
    """`poke` wakes the run when `commit_by`, the time of the next commit, moves earlier."""

    def __init__(self, ledger: Ledger, poke: Callable[[], None]) -> None:
        self.reply = ReplyText("")
        self.artifacts: set[str] = set()
        self.last_word: Message | None = None
        self.commit_by = math.inf
        self.after_commit: Callable[[], Awaitable[None]] | None = None
        self._ledger = ledger
        self._poke = poke
        self._checkpoint = _BLANK
        self._entries: dict[str, StagedCall] = {}
        self._records: dict[tuple[Section, str], bytes] = {}
        self._emitted: list[Message | Chunk] = []
        self._waiting: list[asyncio.Future[None]] = []

    def continue_from(self, content: Content) -> None:
        self.reply = ReplyText(content.reply.text if isinstance(content.reply, TextPart) else "")
        self.artifacts = {artifact.name for artifact in content.artifacts}

    def name_artifact(self, name: str) -> None:
        if name in self.artifacts:
            raise ValueError(f"The artifact {name!r} is attached twice. In a loop, add the index to its name.")
        self.artifacts.add(name)

    def stage(self, entry: StagedCall, seconds: float = BATCH_SECONDS) -> None:
        self._entries[entry.name] = entry
        self.commit_soon(seconds)

    async def record(self, entry: StagedCall) -> None:
        self.stage(entry)
        await self.flush()

    async def flush(self) -> None:
        """Wait until all that is staged is on disk."""
        committed = asyncio.get_running_loop().create_future()
        self._waiting.append(committed)
        self.commit_soon(0)
        await committed

    def report(self, progress: str | Message) -> None:
        self._checkpoint = revised(self._checkpoint, progress=progress)
        self.commit_soon()

    def emit(self, body: Message | Chunk) -> None:
        """Stage a message or a chunk. Consecutive chunks of one artifact are joined."""
        match self._emitted[-1:], body:
            case [Chunk() as earlier], Chunk(artifact, append=True, last=last) if (
                earlier.artifact.name == artifact.name
            ):
                self._emitted[-1] = Chunk(join([earlier.artifact, artifact]), earlier.append, last)
            case _:
                self._emitted.append(body)
        self.commit_soon()

    def open(self, question: Question) -> None:
        opened = (*self._checkpoint.opened_questions, question)
        withdrawn = self._checkpoint.withdrawn_questions - {question.id}
        self._checkpoint = revised(self._checkpoint, opened_questions=opened, withdrawn_questions=withdrawn)
        self.commit_soon(0)

    def withdraw(self, question_id: str) -> None:
        withdrawn = self._checkpoint.withdrawn_questions | {question_id}
        self._checkpoint = revised(self._checkpoint, withdrawn_questions=withdrawn)
        self.commit_soon()

    def keep(self, records: Records) -> None:
        """Add records that belong to no call to the next commit."""
        self._records |= records

    def note_spending(self, spending: Spending) -> None:
        self._checkpoint = revised(self._checkpoint, spending=spending)

    def close_with(self, status: Status) -> None:
        self._checkpoint = revised(self._checkpoint, closing=status)

    def commit_soon(self, seconds: float = BATCH_SECONDS) -> None:
        commit_by = time.monotonic() + seconds
        if commit_by < self.commit_by:
            self.commit_by = commit_by
            self._poke()

    @property
    def is_awaited(self) -> bool:
        """Whether a call is waiting for the next commit."""
        return bool(self._entries) and any(entry.on_commit for entry in self._entries.values())

    def release_waiters(self) -> None:
        """Cancel the callers of `flush`, as the run is over. What they staged still goes in its last commit."""
        for committed in self._waiting:
            committed.cancel()

    async def commit(
        self,
        output: tuple[EventBody, ...],
        *,
        ending: Ending | None = None,
        problem: str | None = None,
    ) -> None:
        if self._ledger.header.closing:  # the reply is already as it will stay
            output = ()
        output, self._emitted = (*self._emitted, *output), []
        if problem:
            self.keep({("about", PROBLEM): problem.encode()})
        checkpoint = self._checkpoint
        if self._records or output or ending:
            checkpoint = revised(checkpoint, records=self._records, output=output, ending=ending)
        entries, waiting = list(self._entries.values()), len(self._waiting)
        self._checkpoint, self._entries, self._records, self.commit_by = _BLANK, {}, {}, math.inf
        if entries or checkpoint != _BLANK:
            await self._ledger.commit(checkpoint, entries)
        if self.after_commit:
            await self.after_commit()
        for committed in self._waiting[:waiting]:
            if not committed.done():
                committed.set_result(None)
        del self._waiting[:waiting]
