"""Reads that last: a task's events as they come, and the wait for a status.

Access can be lost while they do. So the task passes the gateway's ownership check again after every batch of events,
before any of them goes out, and after every `recheck_seconds` with none.
"""

import asyncio
import time
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Final, Protocol, TypeAlias, runtime_checkable

from durabridge.contract import CursorOutOfRange, Event, Identity, Operation, Status, Supervisor, Task, TaskKey
from durabridge.gateway.views import TaskView, project_event, project_status

Permitted: TypeAlias = Callable[[Identity, Task | None, Operation], Awaitable[Task]]

BEYOND_ANY_EVENT: Final = 2**62
EACH_TURN: Final = 16
"""Events between two turns of the event loop, for a reader that is far behind and so never has to wait."""


class Follower(Protocol):
    """One reader of one task."""

    async def events(self, after: int, wait: float) -> Sequence[Event]:
        """As `Supervisor.events`."""

    async def task(self) -> Task | None:
        """As it stands at the last of those events, or later."""

    async def task_after(self, revision: int, wait: float) -> Task | None:
        """The task once it is past this revision, or else as it is after `wait` seconds."""


@runtime_checkable
class HasFollowers(Protocol):
    """A supervisor that can do less for a reader who stays."""

    def follower(self, key: TaskKey) -> AbstractContextManager[Follower]: ...


@dataclass(slots=True)
class _PlainFollower:
    supervisor: Supervisor
    key: TaskKey

    async def events(self, after: int, wait: float) -> Sequence[Event]:
        return await self.supervisor.events(self.key, after, wait=wait)

    async def task(self) -> Task | None:
        return await self.supervisor.get(self.key)

    async def task_after(self, revision: int, wait: float) -> Task | None:
        await self.events(revision, wait)
        return await self.task()


class Following:
    """Each method is for a task that the caller has just been found to have access to."""

    def __init__(
        self, supervisor: Supervisor, permitted: Permitted, closed: asyncio.Event, recheck_seconds: float
    ) -> None:
        def plain(key: TaskKey) -> AbstractContextManager[Follower]:
            return nullcontext(_PlainFollower(supervisor, key))

        self._follower = supervisor.follower if isinstance(supervisor, HasFollowers) else plain
        self._permitted = permitted
        self._closed = closed
        self._recheck_seconds = recheck_seconds

    async def batch(self, identity: Identity, key: TaskKey, after: int) -> Sequence[Event]:
        with self._follower(key) as follower:
            return await self._batch(identity, follower, after, wait=0)

    async def events(self, identity: Identity, key: TaskKey, after: int) -> AsyncGenerator[Event]:
        has_ended = False
        with self._follower(key) as follower:
            while not (has_ended or self._closed.is_set()):
                for event in await self._batch(identity, follower, after, self._recheck_seconds):
                    after = event.id
                    has_ended = isinstance(event.body, Status) and event.body.state.is_terminal
                    yield event
                    if after % EACH_TURN == 0:
                        await asyncio.sleep(0)

    async def wait(
        self, identity: Identity, seen: TaskView, until: Callable[[Status], bool], seconds: float
    ) -> Task | None:
        """The task once the wait is over. None if it is over as the task was `seen`."""

        def is_over(status: Status) -> bool:
            return status.state.is_terminal or until(status) or time.monotonic() >= deadline or self._closed.is_set()

        deadline = time.monotonic() + seconds
        task, status, revision = None, seen.status, seen.revision
        with self._follower(seen.key) as follower:
            while not is_over(status):
                wait = max(0, min(deadline - time.monotonic(), self._recheck_seconds))
                task = await self._permitted(identity, await follower.task_after(revision, wait), "read")
                status = project_status(task.status)  # `until` may compare it with a view's, or show it
                revision = task.revision
        return task

    async def _batch(self, identity: Identity, follower: Follower, after: int, wait: float) -> Sequence[Event]:
        events = await follower.events(after, wait) if after < BEYOND_ANY_EVENT else ()
        # After the read, so that access that was lost and events that were dropped during it are noticed.
        task = await self._permitted(identity, await follower.task(), "read")
        if not task.first_event - 1 <= after <= task.revision:
            raise CursorOutOfRange(task.first_event, task.revision)
        return [project_event(event) for event in events]
