"""Claims a task and runs it in this process. The worker and `supervisor.run` both come through here."""

import asyncio
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from contextvars import Context as Variables
from functools import partial
from typing import Any

from durabridge.contract import Task, TaskKey, Unavailable
from durabridge.engine.budgets.account_store import AccountStore
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.limits.limiter import Limiters
from durabridge.engine.runs.attempts import Wrapper
from durabridge.engine.runs.ledger import Ledger, Preclaimed
from durabridge.engine.runs.loop import watch_running_loop
from durabridge.engine.runs.outages import Outages
from durabridge.engine.runs.resources import Rehearsal, Resources
from durabridge.engine.runs.run import Run
from durabridge.engine.runs.shares import Shares
from durabridge.engine.runs.shutdown import Shutdown
from durabridge.engine.runs.threads import StepThreads
from durabridge.engine.task.following import Followers
from durabridge.engine.task.header import Header, owner_of, queue_of, read_header
from durabridge.engine.task.lifecycle import LeaseLost
from durabridge.engine.upkeep.clock_watch import ClockWatch
from durabridge.engine.workers.execution import Execution
from durabridge.engine.workers.leases import LeaseKeeper
from durabridge.engine.workers.warm import WarmTasks
from durabridge.logs import current_secrets, current_task_id, logger
from durabridge.settings import Settings
from durabridge.stores import ANYTHING_DUE, NOBODY, Owner, Store


class Runner:
    def __init__(
        self,
        store: Store,
        registry: Registry,
        settings: Settings,
        state: Any,
        wrappers: Sequence[Wrapper] = (),
        rehearsal: Rehearsal | None = None,
    ) -> None:
        watch_running_loop()
        self.warm = WarmTasks(store, settings)
        self.followers = Followers(store)
        self.outages = Outages()
        self.clock = ClockWatch(store.now, settings.lease_seconds)
        self.accounts = AccountStore(store, settings, self.clock)
        self.limiters = Limiters(store, settings, self.clock, self.outages, registry.limits)
        self.slots = Shares(settings.concurrency)
        self.started: dict[TaskKey, asyncio.Task[Header | None]] = {}
        self.runs: dict[TaskKey, Run] = {}
        self._store = store
        self._registry = registry
        self._settings = settings
        self.is_closing = False
        # Not the loop's default executor, where long steps would starve name lookups.
        self._threads = ThreadPoolExecutor(settings.step_threads, "durabridge-step")
        threads = StepThreads(self._threads, settings.step_threads)
        self._keeper = LeaseKeeper(store, settings, self.outages, self.leases, self.clock)
        self._resources = Resources(
            settings,
            store.now,
            threads,
            state,
            Shutdown(),
            wrappers,
            registry.named,
            self.accounts,
            self.limiters,
            lambda: self.slots.has_line or self.slots.free <= 0,
            rehearsal,
        )

    def start(
        self, key: TaskKey, owner: Owner = NOBODY, *, suspect: bool = True, preclaimed: Preclaimed | None = None
    ) -> asyncio.Task[Header | None]:
        """The task's run in this process, which gives its last header, or None if there was nothing to claim.

        A task that may be killing its workers is claimed only if `suspect` allows it. Until the task has been read,
        its slot counts as `owner`'s.
        """
        if key not in self.started:
            self.slots.hold(key, owner)
            # Fresh context variables: a first run must see nothing of the request that a replay would not.
            self.started[key] = asyncio.create_task(self._run(key, suspect, preclaimed), context=Variables())
        return self.started[key]

    async def close(self) -> None:
        """Hand every task back."""
        self.is_closing = self._resources.shutdown.has_begun = True
        for run in self.runs.values():
            run.leave()
        handed_back = bool(self.started)
        while self.started:
            await asyncio.wait(self.started.values())
        await self.warm.close()
        await self.limiters.close()
        if handed_back and not self.outages.within(self._settings.lease_seconds):
            with suppress(Unavailable):
                await self._store.hints.wake(ANYTHING_DUE)
        await self._keeper.close()
        self._threads.shutdown()
        self._resources.threads.spare.shutdown()
        self._resources.shutdown.close()

    async def _run(self, key: TaskKey, suspect: bool, preclaimed: Preclaimed | None) -> Header | None:
        current_task_id.set(key)
        current_secrets.set(set())
        try:
            return await self._claim_and_run(key, suspect, preclaimed)
        except LeaseLost:
            logger.warning("This worker no longer holds task %s, and has stopped its run.", key)
        except Unavailable as error:
            self.outages.note(error)
        except Exception:
            # The lease runs out and counts as a crash, so a task that always does this ends up failed.
            logger.exception("The engine failed while running task %s.", key)
        finally:
            del self.started[key]
            self.slots.release(key)
            self.runs.pop(key, None)
        return None

    async def _claim_and_run(self, key: TaskKey, suspect: bool, preclaimed: Preclaimed | None) -> Header | None:
        header = (
            preclaimed.header if preclaimed else await self.warm.after_head_start(await read_header(self._store, key))
        )
        if header is None:
            self.warm.drop(key)
            return None
        self.slots.hold(key, owner_of(header.task.owner), header.task.weight)
        execution = self._execution_of(header, is_preclaimed=bool(preclaimed))
        if execution is None:
            return None
        run, ledger = execution.run, execution.run.ledger
        self.runs[key] = run
        run.without_slot = partial(self._without_slot, header.task)
        if self.is_closing:
            run.leave()
        is_in_order = False
        try:
            with self._store.hints.watch(key, run.hint):
                is_ours = await (ledger.adopt(preclaimed) if preclaimed else self._claim(execution, suspect))
                if is_ours:
                    await execution.carry_on(is_takeover=not preclaimed and header.lease is not None)
            is_in_order = is_ours or not run.bell.has_new_work  # or it would be offered again at once, to no end
            return ledger.header if is_ours else None
        finally:
            if execution.is_warm and is_in_order:
                self.warm.keep(execution)
            else:
                await run.unwind()
            await run.permits.give_all_back()

    @contextmanager
    def _without_slot(self, task: Task) -> Iterator[None]:
        """Free the task's slot during this block. It gets the slot back at once, even if the worker is full."""
        self.slots.release(task.key)
        try:
            yield
        finally:
            self.slots.hold(task.key, owner_of(task.owner), task.weight)

    def _execution_of(self, header: Header, *, is_preclaimed: bool) -> Execution | None:
        """Reuse the execution in memory, unless the task has ended or run elsewhere since. Otherwise make one."""
        key, manifest = header.task.key, header.task.manifest
        if self.warm.fence_of(key) == header.fence and not header.task.status.state.is_terminal:
            execution = self.warm.take(key)
            assert execution is not None
            execution.run.ledger.header = header
            return execution
        self.warm.drop(key)
        definition = self._registry.find(manifest.name, manifest.version)
        if definition is None:
            return None
        ledger = Ledger(self._store, header, self.outages, self.followers, header.lease if is_preclaimed else None)
        return Execution(Run(ledger, self._resources), definition)

    async def _claim(self, execution: Execution, suspect: bool) -> bool:
        run = execution.run
        if not self._may_claim(run.ledger.header, suspect):
            return False
        return await run.ledger.claim(self.clock.lease_seconds(), early=execution.is_warm and run.bell.has_new_work)

    def _may_claim(self, header: Header, suspect: bool) -> bool:
        if self.is_closing or (not suspect and queue_of(header).crashes):
            return False
        if header.lease is None or header.due_at is None:
            return True
        # After an outage every lease looks dead. Their holders get the time to renew them.
        return self.clock.has_run_out(header.due_at) and not self.outages.within(self._settings.lease_seconds)

    def leases(self) -> list[tuple[TaskKey, str]]:
        return [(key, run.ledger.lease) for key, run in self.runs.copy().items()]
