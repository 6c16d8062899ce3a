"""Decides which task this worker starts next. Every start except `supervisor.run` comes through here.

A worker has a fixed number of slots. While there is room for any owner, a task starts as soon as the worker hears of
it: through `adopt` if this process admitted it, or through `offer` if it was woken.

Otherwise the task stays due in the store, where `start_due` finds it. `backlog.py` notes which owners have due tasks,
and `runs/shares.py` says which of them gets the next slot, so that one owner's flood does not hold up the others.

A *suspect* is a task that may be crashing its workers. Suspects start under a rule of their own (`suspects.py`).
"""

import asyncio
import math
from collections import ChainMap
from collections.abc import Callable, Collection
from typing import Any, Final

from durabridge.contract import Task, TaskKey
from durabridge.engine.runs.ledger import Preclaimed
from durabridge.engine.task.header import Header, owner_of
from durabridge.engine.task.queues import TaskQueue
from durabridge.engine.workers.backlog import Backlog
from durabridge.engine.workers.runner import Runner
from durabridge.engine.workers.suspects import Suspects
from durabridge.settings import Settings
from durabridge.stores import NOBODY, Owner, Store

BUSY_SECONDS: Final = 0.1


class Scheduler:
    """`nudge` asks for `start_due` to be called soon."""

    def __init__(self, store: Store, runner: Runner, settings: Settings, nudge: Callable[[], None]) -> None:
        self._store = store
        self._runner = runner
        self._settings = settings
        self._nudge = nudge
        self._slots = runner.slots
        self._backlog = Backlog(store, runner.slots, settings.concurrency)
        self._suspects = Suspects(runner.runs, settings, store.now)
        self._missed: dict[TaskKey, Any] = {}  # recently listed as due, but could not be claimed
        self._in_hand = ChainMap[TaskKey, Any](runner.started, self._missed)
        self._look_at = -math.inf

    def has_room_for(self, task: Task) -> bool:
        """Whether a task that is about to be stored could start here at once, and so be claimed in that commit."""
        return self._settings.runs(task.manifest.name) and self._slots.may_go_ahead(owner_of(task.owner))

    def adopt(self, preclaimed: Preclaimed) -> None:
        self._start(preclaimed.header.task.key, owner_of(preclaimed.header.task.owner), preclaimed=preclaimed)

    def offer(self, key: TaskKey) -> bool:
        """Start a woken task if there is room. Return False if other workers should be told of it too."""

        def look_again(run: asyncio.Task[Header | None]) -> None:
            last = _last_header(run)
            if not (last and last.task.status.state.is_terminal):
                self._nudge()

        if key in self._runner.started:  # it may be just about to park, and so not see what woke it
            self._runner.started[key].add_done_callback(look_again)
        elif self._slots.may_go_ahead(None) and (self._settings.runs_every_task or key in self._runner.warm):
            self._start(key, NOBODY)
        else:
            self._nudge()
            return False
        return True

    async def start_due(self, queues: Collection[TaskQueue]) -> float:
        """Start due tasks from these queues. Return the seconds until this should be called again."""
        now, has_more = asyncio.get_running_loop().time(), False
        is_time_to_look = now >= self._look_at
        if is_time_to_look:
            self._missed.clear()
        if is_time_to_look or not self._slots.has_line:
            has_more = await self._backlog.look([it.stored for it in queues if not it.crashes], self._in_hand)
        if is_time_to_look and not has_more:
            self._look_at = now + min(BUSY_SECONDS, self._settings.poll_seconds or math.inf)
        for queue in queues:
            if queue.crashes:
                await self._start_suspects(queue)
        while owner := self._slots.call_next():
            key = await self._backlog.take(owner, self._in_hand)
            if key and key not in self._in_hand and self._slots.free > 0:
                self._start(key, owner)
        if has_more:
            return 0
        return BUSY_SECONDS if self._slots.has_line or self._missed else math.inf

    async def _start_suspects(self, queue: TaskQueue) -> None:
        def has_room() -> bool:
            return self._slots.free > 0 and self._suspects.have_room(queue.crashes)

        if not has_room():
            return
        for _, key, owner in await self._store.due(queue.stored, self._settings.concurrency):
            if key not in self._in_hand and has_room():
                self._suspects.add(key, queue.crashes)
                self._start(key, owner, is_suspect=True)

    def _start(
        self, key: TaskKey, owner: Owner, *, is_suspect: bool = False, preclaimed: Preclaimed | None = None
    ) -> None:
        def done(run: asyncio.Task[Header | None]) -> None:
            was_suspect, last = self._suspects.remove(key), _last_header(run)
            if last is None and owner != NOBODY and not preclaimed:
                self._missed[key] = None
                self._backlog.doubt(owner)
            if self._slots.has_line or was_suspect or (last and last.due_at is not None):
                self._nudge()

        self._runner.start(key, owner, suspect=is_suspect, preclaimed=preclaimed).add_done_callback(done)


def _last_header(run: asyncio.Task[Header | None]) -> Header | None:
    return None if run.cancelled() else run.result()
