"""Parked tasks whose functions are kept in memory for a while, so that a long loop is not replayed at every turn.

Such a task is parked in the store like any other: it has no lease and takes no worker slot, and any worker may
claim it. If that is this one, and no other has had it since, the function simply carries on. Otherwise, or when its
time is up, the copy here is dropped. So nothing depends on it but speed.

Every worker hears that such a task is due, and most would have to replay it. So the others
give the worker that has it a head start.
"""

import asyncio
from collections.abc import Callable
from contextlib import ExitStack
from contextvars import Context as Variables
from dataclasses import dataclass
from typing import Final

from durabridge.contract import TaskKey
from durabridge.engine.task.header import Header, read_header
from durabridge.engine.workers.execution import Execution
from durabridge.settings import Settings
from durabridge.stores import Store

HEAD_START_SECONDS: Final = 0.5


@dataclass(slots=True)
class _Kept:
    execution: Execution
    watches: ExitStack


class WarmTasks:
    """`on_change` is told of one that was written to, or whose function has more to do."""

    def __init__(self, store: Store, settings: Settings) -> None:
        self.on_change: Callable[[TaskKey], object] | None = None  # unless this process has no worker
        self._store = store
        self._settings = settings
        self._kept: dict[TaskKey, _Kept] = {}  # oldest first
        self._dropping: set[asyncio.Task[None]] = set()

    def __len__(self) -> int:
        return len(self._kept)

    def __contains__(self, key: TaskKey) -> bool:
        return key in self._kept

    def fence_of(self, key: TaskKey) -> int | None:
        return self._kept[key].execution.run.ledger.header.fence if key in self._kept else None

    async def after_head_start(self, header: Header | None) -> Header | None:
        """The task as it is once any other worker that has it in memory has had the time to claim it."""
        while header and self.on_change and self._is_due_and_warm_elsewhere(header):
            await asyncio.sleep(HEAD_START_SECONDS)
            fence, header = header.fence, await read_header(self._store, header.task.key)
            if header and header.fence == fence:
                break
        return header

    def keep(self, execution: Execution) -> None:
        run, loop = execution.run, asyncio.get_running_loop()
        key, version = run.ledger.key, run.ledger.header.version

        def changed() -> None:
            loop.call_soon(self._tell, key, context=Variables())

        watches = ExitStack()
        watches.callback(loop.call_at(execution.parked_at + self._settings.warm_seconds, self.drop, key).cancel)
        watches.enter_context(self._store.hints.watch(key, lambda newest: changed() if newest > version else None))
        watches.callback(setattr, run.bell, "on_work", None)
        run.bell.on_work = changed
        if run.bell.has_new_work:
            changed()
        self._kept[key] = _Kept(execution, watches)
        if len(self._kept) > self._settings.max_warm_tasks:
            self.drop(next(iter(self._kept)))

    def take(self, key: TaskKey) -> Execution | None:
        kept = self._kept.pop(key, None)
        if kept is None:
            return None
        kept.watches.close()
        return kept.execution

    def drop(self, key: TaskKey) -> None:
        execution = self.take(key)
        if execution:
            task = asyncio.create_task(execution.run.unwind())
            self._dropping.add(task)
            task.add_done_callback(self._dropping.discard)

    async def close(self) -> None:
        for key in list(self._kept):
            self.drop(key)
        await asyncio.gather(*self._dropping)

    def _is_due_and_warm_elsewhere(self, header: Header) -> bool:
        if header.warm_until is None or header.due_at is None or self.fence_of(header.task.key) == header.fence:
            return False
        return header.due_at <= self._store.now() < header.warm_until

    def _tell(self, key: TaskKey) -> None:
        if key in self._kept and self.on_change:
            self.on_change(key)
