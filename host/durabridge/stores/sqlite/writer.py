"""Group commit: one thread writes whatever has queued up as one transaction, with one sync to disk."""

import asyncio
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, Final, NamedTuple, TypeVar

import apsw

T = TypeVar("T")

WRITE_SECONDS: Final = 10


class _Job(NamedTuple):
    write: Callable[[apsw.Connection], Any]
    outcome: "asyncio.Future[Any] | Future[Any]"
    give_up_at: float


class Writer:
    """A `write` may be rolled back and called again, so it must touch nothing but the database."""

    def __init__(self, db: apsw.Connection) -> None:
        self._db = db
        self._loop = asyncio.get_running_loop()
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._awaited: dict[asyncio.Future[Any], float] = {}  # and when to give up on each
        self._done: deque[tuple[asyncio.Future[Any], Any, Exception | None]] = deque()
        self._thread = threading.Thread(target=self._serve, name="durabridge-writer", daemon=True)
        self._thread.start()

    def write(self, write: Callable[[apsw.Connection], T]) -> asyncio.Future[T]:
        """From the event loop. A whole batch comes back to it in one call, since each such call wakes it."""
        outcome: asyncio.Future[T] = self._loop.create_future()
        self._awaited[outcome] = give_up_at = time.monotonic() + WRITE_SECONDS
        self._jobs.put(_Job(write, outcome, give_up_at))
        if not self._thread.is_alive():
            self._fail([outcome], "The store is closed.")
        return outcome

    def write_and_wait(self, write: Callable[[apsw.Connection], T]) -> T:
        """From another thread."""
        outcome: Future[T] = Future()
        self._jobs.put(_Job(write, outcome, time.monotonic() + WRITE_SECONDS))
        return outcome.result(WRITE_SECONDS)

    async def fail_overdue(self) -> None:
        """Call this now and then. It stands in for a timer on every write."""
        self._hand_over()  # in case it was the event loop that was stuck
        self._fail([it for it, at in self._awaited.items() if at < time.monotonic()], "The disk is too slow.")

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()
        self._db.close()
        self._hand_over()
        self._fail(list(self._awaited), "The store is closed.")

    def _fail(self, outcomes: list[asyncio.Future[Any]], reason: str) -> None:
        for outcome in outcomes:
            del self._awaited[outcome]
            _settle(outcome, None, TimeoutError(reason))

    def _serve(self) -> None:
        while True:
            queued = [self._jobs.get()]
            queued += [self._jobs.get() for _ in range(self._jobs.qsize())]
            now = time.monotonic()
            if batch := [job for job in queued if job and job.give_up_at > now and not job.outcome.done()]:
                for job, result, error in self._commit(batch):
                    if isinstance(job.outcome, Future):
                        _settle(job.outcome, result, error)
                    else:
                        self._done.append((job.outcome, result, error))
                self._loop.call_soon_threadsafe(self._hand_over)
            if None in queued:
                return

    def _hand_over(self) -> None:
        while self._done:
            outcome, result, error = self._done.popleft()
            self._awaited.pop(outcome, None)
            _settle(outcome, result, error)

    def _commit(self, batch: list[_Job]) -> list[tuple[_Job, Any, Exception | None]]:
        try:
            return [(job, result, None) for job, result in zip(batch, self._transact(batch), strict=True)]
        except Exception as error:
            if len(batch) == 1 or isinstance(error, apsw.BusyError):
                return [(job, None, error) for job in batch]
        # Savepoints cannot isolate the culprit: a full disk rolls back the whole transaction.
        return self._commit(batch[: len(batch) // 2]) + self._commit(batch[len(batch) // 2 :])

    def _transact(self, batch: list[_Job]) -> list[Any]:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            results = [job.write(self._db) for job in batch]
            self._db.execute("COMMIT")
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
