"""Claims a task and runs it in this process. The worker and `supervisor.run` both come through here."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import Context as Variables
from typing import Any

from durabridge.contract import TaskKey, Unavailable
from durabridge.engine.definition import Registry
from durabridge.engine.header import Header, Queue, read_header
from durabridge.engine.lifecycle import LeaseLost
from durabridge.engine.runs.ledger import Ledger, Newborn
from durabridge.engine.runs.outages import Outages
from durabridge.engine.runs.run import Resources, Run
from durabridge.engine.workers.execution import execute
from durabridge.engine.workers.leases import LeaseKeeper
from durabridge.logs import current_task_id, logger
from durabridge.settings import Settings
from durabridge.stores import ANYTHING_DUE, Store


class Runner:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        settings: Settings,
        state: Any,
        make_run: Callable[[Ledger, Resources], Run] = Run,
    ) -> None:
        self.outages = Outages()
        self.started: dict[TaskKey, asyncio.Task[Header | None]] = {}
        self.runs: dict[TaskKey, Run] = {}
        self._store = store
        self._registry = registry
        self._settings = settings
        self._make_run = make_run
        self._closing = False
        # Not the loop's default executor, where long steps would starve name lookups.
        self._threads = ThreadPoolExecutor(settings.step_threads, "durabridge-step")
        self._resources = Resources(settings, store.now, self._threads, state)
        self._keeper = LeaseKeeper(store, settings, self.outages, self._leases)

    def start(
        self, key: TaskKey, *, suspect: bool = True, newborn: Newborn | None = None
    ) -> asyncio.Task[Header | None]:
        """The task's run in this process, which gives its last header, or None if there was nothing to claim.

        A task that may be killing its workers is claimed only if `suspect` allows it.
        """
        if key not in self.started:
            # Fresh context variables: a first run must see nothing of the request that a replay would not.
            self.started[key] = asyncio.create_task(self._run(key, suspect, newborn), context=Variables())
        return self.started[key]

    async def close(self) -> None:
        """Hand every task back."""
        self._closing = True
        for run in self.runs.values():
            run.leave()
        handed_back = bool(self.started)
        while self.started:
            await asyncio.wait(self.started.values())
        if handed_back and not self.outages.within(self._settings.lease_seconds):
            with suppress(Unavailable):
                await self._store.wake(ANYTHING_DUE)
        await self._keeper.close()
        self._threads.shutdown()

    async def _run(self, key: TaskKey, suspect: bool, newborn: Newborn | None) -> Header | None:
        current_task_id.set(key)
        try:
            return await self._claim_and_run(key, suspect, newborn)
        except LeaseLost:
            logger.warning("This worker no longer holds task %s, and has stopped its run.", key)
        except Unavailable as error:
            self.outages.note(error)
        except Exception:
            # The lease runs out and counts as a crash, so a task that always does this ends up failed.
            logger.exception("The engine failed while running task %s.", key)
        finally:
            del self.started[key]
            self.runs.pop(key, None)
        return None

    async def _claim_and_run(self, key: TaskKey, suspect: bool, newborn: Newborn | None) -> Header | None:
        header = newborn.header if newborn else await read_header(self._store, key)
        if header is None or not (newborn or self._may_claim(header, suspect)):
            return None
        definition = self._registry.find(header.task.manifest.name, header.task.manifest.version)
        if definition is None:
            return None
        ledger = Ledger(self._store, header, self.outages, header.lease if newborn else None)
        run = self.runs[key] = self._make_run(ledger, self._resources)
        if self._closing:
            run.leave()
        with self._store.watch(key, run.hint):
            if not await (ledger.adopt(newborn) if newborn else ledger.claim(self._settings.lease_seconds)):
                return None
            await execute(run, definition, is_takeover=not newborn and header.lease is not None)
        return ledger.header

    def _may_claim(self, header: Header, suspect: bool) -> bool:
        if self._closing or (not suspect and Queue.of_task(header).crashes):
            return False
        # After an outage every lease looks dead. Their holders get the time to renew them.
        return not (header.lease and self.outages.within(self._settings.lease_seconds))

    def _leases(self) -> list[tuple[TaskKey, str]]:
        return [(key, run.ledger.lease) for key, run in self.runs.copy().items()]
