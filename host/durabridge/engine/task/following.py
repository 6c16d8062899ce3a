"""Readers that follow a task: streams, and requests that wait for it.

A follower sleeps until the store hints that the task has a new version, and then reads its events. Where the task runs
in this process, the run also hands each of its commits to the followers that are waiting, once it is on disk. A commit
holds the very bytes that a read would return, so a follower that keeps up has nothing to ask of the store.

In every other case it reads the store: when it has missed a commit, when someone else has written since, and when a
wait has ended with no news. So a hint that is lost only delays it.
"""

import asyncio
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Final, NamedTuple

from durabridge.contract import Event, Task, TaskKey
from durabridge.engine.task.events import read_batch, whole_events
from durabridge.engine.task.reads import read_task, to_task
from durabridge.stores import Commit, Row, Store, StoredEvent

EVENT_BATCH: Final = 256


class Committed(NamedTuple):
    """What a follower needs of a commit. `revision` is the task's after it."""

    row: Row
    revision: int
    events: Sequence[StoredEvent]


class StoreFollower:
    def __init__(self, store: Store, key: TaskKey) -> None:
        self.expected = 0  # the version that a run in this process is committing
        self._store = store
        self._key = key
        self._loop = asyncio.get_running_loop()
        self._version = 0  # the newest that it has heard of
        self._read_at = 0  # what that was when it last read
        self._latest: Committed | None = None  # the commit of that version, if it was handed over
        self._waiting: asyncio.Future[None] | None = None

    async def events(self, after: int, wait: float) -> Sequence[Event]:
        deadline = self._loop.time() + wait
        while True:
            self._read_at = self._version
            batch = await self._read(after)
            if batch or not wait:
                return batch
            if not await self._has_news_by(deadline):
                return ()

    async def task(self) -> Task | None:
        return to_task(self._latest.row) if self._latest else await read_task(self._store, self._key)

    async def task_after(self, revision: int, wait: float) -> Task | None:
        deadline = self._loop.time() + wait
        while True:
            self._read_at = self._version
            task = await self.task()
            if task is None or task.revision > revision or not wait:
                return task
            if not await self._has_news_by(deadline):
                return await self.task()

    def hint(self, version: int) -> None:
        if version > self._version:
            self._version, self._latest = version, None
            if version != self.expected:  # or the commit itself is about to be handed over
                self._wake()

    def take(self, committed: Committed | None) -> None:
        """Receive the expected commit, or None if it was not stored. A busy reader does not keep it in memory."""
        self.expected = 0
        if committed and committed.row.version >= self._version:
            self._version = committed.row.version
            self._latest = committed if self._waiting else None
        if self._version != self._read_at:
            self._wake()

    async def _read(self, after: int) -> Sequence[Event]:
        latest = self._latest
        if latest and latest.revision == after:
            return ()
        is_next = latest and latest.revision - len(latest.events) == after
        events = whole_events(latest.events[:EVENT_BATCH]) if latest and is_next else None
        if events:
            return events
        self._latest = None
        return await read_batch(self._store, self._key, after, EVENT_BATCH)

    async def _has_news_by(self, deadline: float) -> bool:
        if self._version == self._read_at:
            await self._sleep_until(deadline)
        if self._version == self._read_at:
            self._latest = None  # a hint may have been lost, so the next read asks the store
        return self._version != self._read_at

    async def _sleep_until(self, deadline: float) -> None:
        self._waiting = self._loop.create_future()
        alarm = self._loop.call_at(deadline, self._wake)
        try:
            await self._waiting
        finally:
            self._waiting = None
            alarm.cancel()

    def _wake(self) -> None:
        if self._waiting and not self._waiting.done():
            self._waiting.set_result(None)


class Followers:
    """All the followers in one process."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._by_task: dict[TaskKey, set[StoreFollower]] = {}

    @contextmanager
    def add(self, key: TaskKey) -> Iterator[StoreFollower]:
        follower = StoreFollower(self._store, key)
        followers = self._by_task.setdefault(key, set())
        followers.add(follower)
        try:
            with self._store.hints.watch(key, follower.hint):
                yield follower
        finally:
            followers.remove(follower)
            if not followers:
                del self._by_task[key]

    async def commit(self, commit: Commit, revision: int) -> bool:
        """Store a run's commit, and hand it to the task's followers. `revision` is the task's after the commit."""
        if commit.only_adds_records:
            return await self._store.commit(commit)
        committed = None
        for follower in self._by_task.get(commit.key, ()):
            follower.expected = commit.version
        try:
            if await self._store.commit(commit):
                row = Row(commit.key, "task", commit.version, commit.header, commit.due_at, commit.lease)
                committed = Committed(row, revision, commit.events)
        finally:
            for follower in self._by_task.get(commit.key, ()):  # with any that came meanwhile
                follower.take(committed)
        return committed is not None
