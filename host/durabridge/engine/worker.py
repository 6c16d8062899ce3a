"""Reads the due index and starts what has come due: new tasks, timers, retries, takeovers and webhooks alike."""

import asyncio
import math
from contextlib import suppress
from typing import Final

from durabridge.contract import TaskKey, Unavailable
from durabridge.engine.definition import Registry
from durabridge.engine.header import SUSPECT_AFTER, Queue
from durabridge.engine.outbox import Outbox
from durabridge.engine.runner import Runner
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import Store

PROBATION_SECONDS: Final = 5


class Worker:
    def __init__(self, store: Store, registry: Registry, runner: Runner, outbox: Outbox, settings: Settings) -> None:
        self._store = store
        self._registry = registry
        self._runner = runner
        self._outbox = outbox
        self._settings = settings
        self._nudged = asyncio.Event()
        self._suspects: dict[TaskKey, tuple[int, float]] = {}  # crashes, and when the run began
        self._held_back_at = -math.inf
        self._reported: set[tuple[str, str]] = set()

    def nudge(self) -> None:
        self._nudged.set()

    async def work(self) -> None:
        while True:
            self._nudged.clear()
            pause = self._settings.poll_seconds
            try:
                pause = await self._start_due()
            except Unavailable as error:
                self._runner.outages.note(error)
            with suppress(TimeoutError):
                async with asyncio.timeout(pause):
                    await self._nudged.wait()

    async def _start_due(self) -> float:
        """Returns how long to wait before the next look."""
        pause = self._settings.poll_seconds
        for name, due_at in sorted((await self._store.queues()).items(), key=lambda item: item[1]):
            queue, overdue = Queue.parse(name), self._store.now() - due_at
            if overdue < 0:
                return min(pause, -overdue)
            if queue.sink:
                await self._outbox.start_due(queue, self.nudge)
            elif not self._registry.find(queue.name, queue.version):
                self._report_stranded(queue, overdue)
            elif self._has_room(queue):
                # Tasks whose claims are on their way are still listed, so ask for more than there is room for.
                for key in await self._store.due(name, self._settings.concurrency):
                    if key not in self._runner.started and self._has_room(queue):
                        self._start(key, queue)
        return pause

    def _start(self, key: TaskKey, queue: Queue) -> None:
        def done(run: asyncio.Task[bool]) -> None:
            self._suspects.pop(key, None)
            if not run.cancelled() and run.result():
                self.nudge()

        if queue.crashes:
            self._suspects[key] = (queue.crashes, self._store.now())
        self._runner.start(key).add_done_callback(done)

    def _has_room(self, queue: Queue) -> bool:
        """Suspects run in groups that shrink with each crash, and alone for their last three tries.

        So the task that kills its worker is singled out before a bystander runs out of tries.
        """
        if len(self._runner.started) >= self._settings.concurrency:
            return False
        if not queue.crashes:
            return True
        company = [crashes for key, (crashes, _) in self._suspects.items() if self._is_still_suspect(key)]
        tries_left = self._settings.max_crashes - max([queue.crashes, *company])
        if len(company) < 4 ** max(0, tries_left - 3):
            return True
        if self._store.now() > self._held_back_at + 60:
            self._held_back_at = self._store.now()
            logger.warning("Tasks that were cut off by %d crashes in a row resume a few at a time.", queue.crashes)
        return False

    def _is_still_suspect(self, key: TaskKey) -> bool:
        """Finishing a step clears a suspect, and so does lasting: for four times as long after each crash."""
        crashes, began = self._suspects[key]
        if self._store.now() - began > PROBATION_SECONDS * 4 ** (crashes - SUSPECT_AFTER):
            return False
        run = self._runner.runs.get(key)
        if run is None or run.ledger.header.lease != run.ledger.lease:
            return True
        return run.ledger.header.crashes >= SUSPECT_AFTER

    def _report_stranded(self, queue: Queue, overdue: float) -> None:
        if overdue > self._settings.lease_seconds and (queue.name, queue.version) not in self._reported:
            self._reported.add((queue.name, queue.version))
            logger.warning(
                "Tasks are waiting for version %s of %r, which this worker does not have. They carry on "
                "when a worker that registers it starts.",
                queue.version,
                queue.name,
            )
