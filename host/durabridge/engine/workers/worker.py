"""Starts what has come due: new tasks, timers, retries, takeovers and webhooks alike.

A wake names one task, and starts it at once. The due index is read as well, and catches whatever no wake came for.
"""

import asyncio
import math
from contextlib import suppress
from typing import Final

from durabridge.contract import TaskKey, Unavailable
from durabridge.engine.definition import Registry
from durabridge.engine.header import Header
from durabridge.engine.outbox import Outbox
from durabridge.engine.queues import DeliveryQueue, TaskQueue, queues_of_work
from durabridge.engine.retention import prune
from durabridge.engine.runs.ledger import Newborn
from durabridge.engine.workers.runner import Runner
from durabridge.engine.workers.suspects import Suspects
from durabridge.engine.workers.waker import Waker
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import ANYTHING_DUE, Store

BUSY_SECONDS: Final = 0.1
CHORE_SECONDS: Final = 5


class Worker:
    """With a `waker` it runs no tasks itself."""

    def __init__(
        self, store: Store, registry: Registry, runner: Runner, outbox: Outbox, settings: Settings, waker: Waker | None
    ) -> None:
        self._store = store
        self._registry = registry
        self._runner = runner
        self._outbox = outbox
        self._settings = settings
        self._waker = waker
        self._nudged = asyncio.Event()
        self._is_behind = False  # there was more due than there was room for
        self._suspects = Suspects(runner.runs, settings, store.now)
        runner.warm.on_change = self.offer
        self._reported: set[tuple[str, str]] = set()

    def nudge(self) -> None:
        self._nudged.set()

    @property
    def takes_more(self) -> bool:
        """False if there is no room here, or older tasks are waiting their turn."""
        return not (self._waker or self._is_behind or self._room() <= 0)

    def adopt(self, newborn: Newborn) -> None:
        self._start(newborn.header.task.key, crashes=0, newborn=newborn)

    def offer(self, key: TaskKey) -> bool:
        """False if another worker should have it."""

        def look_again(run: asyncio.Task[Header | None]) -> None:
            last = _last_header(run)
            if not (last and last.task.status.state.is_terminal):
                self.nudge()

        if key in self._runner.started:  # it may be just about to park, and so not see what woke it
            self._runner.started[key].add_done_callback(look_again)
        elif self.takes_more:
            self._start(key, crashes=0)
        else:
            self._is_behind = True
            return False
        return True

    async def work(self) -> None:
        await asyncio.gather(self._read_due_index(), self._take_wakes(), self._prune())

    async def _prune(self) -> None:
        while (seconds := self._settings.retention_seconds) is not None:
            try:
                await prune(self._store, seconds)
            except Unavailable as error:
                self._runner.outages.note(error)
            except Exception:
                logger.exception("The engine failed while removing finished tasks.")
            await asyncio.sleep(self._settings.poll_seconds or CHORE_SECONDS)

    async def _take_wakes(self) -> None:
        while True:
            if self._room() <= 0:  # leave them to workers that have room
                await asyncio.sleep(BUSY_SECONDS)
                continue
            for key in await self._store.hints.wakes(min(self._room(), 32)):
                if key == ANYTHING_DUE or not self.offer(key):
                    self.nudge()

    async def _read_due_index(self) -> None:
        while True:
            self._nudged.clear()
            pause = self._settings.poll_seconds or self._store.hints.poll_seconds
            try:
                pause = min(pause, await self._start_due())
            except Unavailable as error:
                self._runner.outages.note(error)
            except Exception:  # or the process would look alive, and run nothing
                logger.exception("The engine failed while looking for due tasks.")
                pause = CHORE_SECONDS
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._nudged.wait()

    async def _start_due(self) -> float:
        """Returns the time until more comes due."""
        is_behind, pause = False, math.inf
        for queue, due_at in queues_of_work(await self._store.queues()):
            overdue = self._store.now() - due_at
            if overdue < 0:
                pause = min(pause, -overdue)
                break
            if overdue < 1:  # a timer may be hidden behind what has just come due
                pause = BUSY_SECONDS
            if isinstance(queue, DeliveryQueue):
                await self._outbox.start_due(queue, self.nudge)
            elif self._waker:
                await self._waker.wake_due(queue)
            elif not self._registry.find(queue.name, queue.version):
                self._report_stranded(queue, overdue)
            elif self._has_room(queue):
                # Tasks whose claims are on their way are still listed, so ask for more than there is room for.
                for _, key, _ in await self._store.due(queue.stored, self._settings.concurrency):
                    if key not in self._runner.started and self._has_room(queue):
                        self._start(key, queue.crashes)
            is_behind = is_behind or self._room() <= 0
        self._is_behind = is_behind
        return pause

    def _start(self, key: TaskKey, crashes: int, newborn: Newborn | None = None) -> None:
        def done(run: asyncio.Task[Header | None]) -> None:
            was_suspect = self._suspects.remove(key)
            last = _last_header(run)
            if (last or newborn) and (self._is_behind or was_suspect or (last and last.due_at is not None)):
                self.nudge()

        if crashes:
            self._suspects.add(key, crashes)
        self._runner.start(key, suspect=bool(crashes), newborn=newborn).add_done_callback(done)

    def _room(self) -> int:
        return self._settings.concurrency - len(self._runner.started)

    def _has_room(self, queue: TaskQueue) -> bool:
        return self._room() > 0 and (not queue.crashes or self._suspects.have_room(queue.crashes))

    def _report_stranded(self, queue: TaskQueue, overdue: float) -> None:
        if overdue > self._settings.lease_seconds and (queue.name, queue.version) not in self._reported:
            self._reported.add((queue.name, queue.version))
            logger.warning(
                "Tasks are waiting for version %s of %r, which this worker does not have. They carry on "
                "when a worker that registers it starts.",
                queue.version,
                queue.name,
            )


def _last_header(run: asyncio.Task[Header | None]) -> Header | None:
    return None if run.cancelled() else run.result()
