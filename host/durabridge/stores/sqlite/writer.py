"""Group commit: one thread writes whatever has queued up as one transaction, with one sync to disk."""

import threading
from collections.abc import Callable
from concurrent.futures import Future
from queue import SimpleQueue
from typing import Any, TypeAlias, TypeVar

import apsw

T = TypeVar("T")
_Job: TypeAlias = tuple[Callable[[apsw.Connection], Any], Future[Any]]


class Writer:
    def __init__(self, db: apsw.Connection) -> None:
        self._db = db
        self._jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name="durabridge-writer", daemon=True)
        self._thread.start()

    def submit(self, write: Callable[[apsw.Connection], T]) -> Future[T]:
        """`write` may be rolled back and called again, so it must touch nothing but the database."""
        future: Future[T] = Future()
        self._jobs.put((write, future))
        return future

    def close(self) -> None:
        self._jobs.put(None)
        self._thread.join()
        self._db.close()

    def _serve(self) -> None:
        while True:
            queued = [self._jobs.get()]
            queued += [self._jobs.get() for _ in range(self._jobs.qsize())]
            if batch := [job for job in queued if job and job[1].set_running_or_notify_cancel()]:
                self._commit(batch)
            if None in queued:
                return

    def _commit(self, batch: list[_Job]) -> None:
        try:
            results = self._transact(batch)
        except Exception as error:
            if len(batch) == 1 or isinstance(error, apsw.BusyError):
                for _, future in batch:
                    future.set_exception(error)
            else:
                # Savepoints cannot isolate the culprit: a full disk rolls back the whole transaction.
                self._commit(batch[: len(batch) // 2])
                self._commit(batch[len(batch) // 2 :])
        else:
            for (_, future), result in zip(batch, results, strict=True):
                future.set_result(result)

    def _transact(self, batch: list[_Job]) -> list[Any]:
        try:
            self._db.execute("BEGIN IMMEDIATE")
            results = [write(self._db) for write, _ in batch]
            self._db.execute("COMMIT")
            return results
        finally:
            if self._db.in_transaction:
                self._db.execute("ROLLBACK")
