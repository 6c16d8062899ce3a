"""Starts what has come due: new tasks, timers, retries, takeovers and errands alike.

A wake names one task, and starts it at once. The due index is read as well, and catches whatever no wake came for.
"""

import asyncio
import math
from contextlib import suppress
from typing import Final

from durabridge.contract import Unavailable
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.task.queues import TaskQueue, queues_of_work
from durabridge.engine.upkeep.errands import Errands
from durabridge.engine.upkeep.retention import prune
from durabridge.engine.workers.catch_up import CatchUp
from durabridge.engine.workers.runner import Runner
from durabridge.engine.workers.scheduler import BUSY_SECONDS, Scheduler
from durabridge.engine.workers.waker import Waker
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import ANYTHING_DUE, Store

CHORE_SECONDS: Final = 5


class Worker:
    """With a `waker` it runs no tasks itself, and has no `scheduler`."""

    def __init__(
        self,
        store: Store,
        registry: Registry,
        runner: Runner,
        errands: Errands,
        settings: Settings,
        waker: Waker | None,
    ) -> None:
        self._store = store
        self._registry = registry
        self._runner = runner
        self._errands = errands
        self._settings = settings
        self._nudged = asyncio.Event()
        self._reported: set[tuple[str, str]] = set()
        self._starter = waker or Scheduler(store, runner, settings, self._nudged.set)
        self.scheduler = self._starter if isinstance(self._starter, Scheduler) else None
        runner.warm.on_change = self._offer

    async def work(self) -> None:
        catch_up = CatchUp(self._store, self._settings, self._runner.clock, self._errands)
        await asyncio.gather(self._read_due_index(), self._take_wakes(), self._prune(), catch_up.run())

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
            if self._runner.slots.free <= 0:  # leave them to workers that have room
                await asyncio.sleep(BUSY_SECONDS)
                continue
            for key in await self._store.hints.wakes(min(self._runner.slots.free, 32)):
                self._offer(key)

    def _offer(self, key: str) -> None:
        if key != ANYTHING_DUE and self.scheduler:
            self.scheduler.offer(key)
        else:
            self._nudged.set()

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
            await asyncio.sleep(0)  # neither a store's read nor a nudge that has come need give the loop a turn
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._nudged.wait()

    async def _start_due(self) -> float:
        """Returns the time until more comes due."""
        pause, runnable = math.inf, []
        for queue, due_at in queues_of_work(await self._store.queues()):
            if isinstance(queue, TaskQueue) and not self._settings.runs(queue.name):
                continue
            overdue = self._store.now() - due_at
            if overdue < 0:
                pause = min(pause, -overdue)
                break
            if overdue < 1:  # a timer may be hidden behind what has just come due
                pause = BUSY_SECONDS
            if not isinstance(queue, TaskQueue):
                await self._errands.start_due(queue, self._nudged.set)
            elif self.scheduler and not self._registry.find(queue.name, queue.version):
                self._report_stranded(queue, overdue)
            else:
                runnable.append(queue)
        return min(pause, await self._starter.start_due(runnable))

    def _report_stranded(self, queue: TaskQueue, overdue: float) -> None:
        if overdue > self._settings.lease_seconds and (queue.name, queue.version) not in self._reported:
            self._reported.add((queue.name, queue.version))
            logger.warning(
                "Tasks are waiting for version %s of %r, which this worker does not have. They carry on "
                "when a worker that registers it starts.",
                queue.version,
                queue.name,
            )
