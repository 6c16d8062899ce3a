"""Group commit: one thread writes whatever has queued up as one transaction, with one sync to disk."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextvars import Context as Variables
from queue import Empty, SimpleQueue
from typing import Any, Final, NamedTuple, TypeVar

import apsw

from durabridge.stores.sqlite.files import FilesLost
from durabridge.stores.sqlite.upkeep import UPKEEP_SECONDS, Upkeep

T = TypeVar("T")

WRITE_SECONDS: Final = 10


class _Job(NamedTuple):
    write: Callable[[apsw.Connection], Any]
    outcome: "asyncio.Future[Any] | Future[Any]"
    give_up_at: float
    in_transaction: bool = True


class Transaction(NamedTuple):
    number: int
    others_version: int  # as it began. This changes only when another connection has committed.


class Writer:
    """A `write` may be rolled back and called again, so it must touch nothing but the database.

    A store that is open only to read has no `upkeep`.
    """

    def __init__(self, db: apsw.Connection, upkeep: Upkeep | None) -> None:
        self.last_transaction = Transaction(0, 0)
        self._db = db
        self._upkeep = upkeep
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[Sequence[_Job | None]] = SimpleQueue()
        self._unsent: dict[asyncio.Future[Any], tuple[Callable[[apsw.Connection], Any], bool]] = {}
        self._awaited: dict[asyncio.Future[Any], float] = {}  # and when to give up on each
        self._done: deque[tuple[asyncio.Future[Any], Any, Exception | None]] = deque()
        self._thread = threading.Thread(target=self._serve, name="durabridge-writer", daemon=True)
        self._thread.start()

    def write(self, write: Callable[[apsw.Connection], T], *, in_transaction: bool = True) -> asyncio.Future[T]:
        """From the event loop. The writes of one turn go to the thread together, and come back to it in one call."""
        outcome: asyncio.Future[T] = self._loop.create_future()
        if not self._unsent:
            # Fresh context variables, or the callback would count as that of the task that is writing.
            self._loop.call_soon(self._send, context=Variables())
        self._unsent[outcome] = write, in_transaction
        return outcome

    def write_and_wait(self, write: Callable[[apsw.Connection], T]) -> T:
        """From another thread."""
        outcome: Future[T] = Future()
        self._jobs.put([_Job(write, outcome, time.monotonic() + WRITE_SECONDS)])
        return outcome.result(WRITE_SECONDS)

    async def fail_overdue(self) -> None:
        """Call this now and then. It stands in for a timer on every write."""
        self._hand_over()  # in case it was the event loop that was stuck
        overdue = [it for it, at in self._awaited.items() if at < time.monotonic()]
        self._fail(overdue, "The disk is too slow.")
        if overdue and self._upkeep:
            self._upkeep.note(TimeoutError())

    def close(self) -> None:
        self._send()
        self._jobs.put([None])
        self._thread.join()
        self._hand_over()
        self._fail(list(self._awaited), "The store is closed.")

    def _send(self) -> None:
        unsent, self._unsent = self._unsent, {}
        give_up_at = time.monotonic() + WRITE_SECONDS
        self._awaited |= dict.fromkeys(unsent, give_up_at)
        self._jobs.put([_Job(write, it, give_up_at, in_transaction) for it, (write, in_transaction) in unsent.items()])
        if not self._thread.is_alive():
            self._fail(list(unsent), "The store is closed.")

    def _fail(self, outcomes: list[asyncio.Future[Any]], reason: str) -> None:
        for outcome in outcomes:
            del self._awaited[outcome]
            _settle(outcome, None, TimeoutError(reason))

    def _serve(self) -> None:
        tend_at = time.monotonic() + UPKEEP_SECONDS
        while True:
            queued = self._take_jobs()
            now = time.monotonic()
            if batch := [job for job in queued if job and job.give_up_at > now and not job.outcome.done()]:
                for job, result, error in self._carry_out(batch):
                    if isinstance(job.outcome, Future):
                        _settle(job.outcome, result, error)
                    else:
                        self._done.append((job.outcome, result, error))
                self._loop.call_soon_threadsafe(self._hand_over)
            is_closing = None in queued
            if self._upkeep and (is_closing or now >= tend_at):
                self._upkeep.tend()
                tend_at = now + UPKEEP_SECONDS
            if is_closing:
                return

    def _take_jobs(self) -> list[_Job | None]:
        try:
            first = self._jobs.get(timeout=UPKEEP_SECONDS)
        except Empty:
            return []
        return [*first, *(job for _ in range(self._jobs.qsize()) for job in self._jobs.get())]

    def _hand_over(self) -> None:
        while self._done:
            outcome, result, error = self._done.popleft()
            self._awaited.pop(outcome, None)
            _settle(outcome, result, error)

    def _carry_out(self, jobs: list[_Job]) -> list[tuple[_Job, Any, Exception | None]]:
        together = [job for job in jobs if job.in_transaction]
        batches = [together, *([job] for job in jobs if not job.in_transaction)]
        return [outcome for batch in batches if batch for outcome in self._commit(batch)]

    def _commit(self, batch: list[_Job]) -> list[tuple[_Job, Any, Exception | None]]:
        try:
            return [(job, result, None) for job, result in zip(batch, self._transact(batch), strict=True)]
        except Exception as error:
            if len(batch) == 1 or isinstance(error, apsw.BusyError | FilesLost):
                if self._upkeep:
                    self._upkeep.note(error)
                return [(job, None, error) for job in batch]
        # Savepoints cannot isolate the culprit: a full disk rolls back the whole transaction.
        return self._commit(batch[: len(batch) // 2]) + self._commit(batch[len(batch) // 2 :])

    def _transact(self, batch: list[_Job]) -> list[Any]:
        files = self._upkeep.files if self._upkeep else None
        if files and files.are_lost:
            files.check()
        try:
            if batch[0].in_transaction:
                others_version = self._db.execute("BEGIN IMMEDIATE; PRAGMA data_version").get
                self.last_transaction = Transaction(self.last_transaction.number + 1, others_version)
            results = [job.write(self._db) for job in batch]
            if batch[0].in_transaction:
                self._db.execute("COMMIT")
            if files:
                files.check()  # afterwards, since they may go at any moment before the commit is on disk
            return results
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")


def _settle(outcome: "asyncio.Future[Any] | Future[Any]", result: Any, error: Exception | None) -> None:
    if outcome.done():
        return
    if error:
        outcome.set_exception(error)
    else:
        outcome.set_result(result)
