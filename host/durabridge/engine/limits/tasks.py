"""A limit on a task. Its first run counts as a start, and each of its runs holds a permit from its claim to its end."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from typing import Any, Final

from durabridge.contract import InvalidInput, Unavailable
from durabridge.engine.family.relay import without_relayed
from durabridge.engine.limits.limit import Limit, LimitRule, task_rules
from durabridge.engine.limits.limiter import NoPermit
from durabridge.engine.limits.line import rule_awaited
from durabridge.engine.limits.permits import Permit
from durabridge.engine.runs.outcomes import RESTORE, Outcome, failure
from durabridge.engine.runs.run import Run
from durabridge.engine.task.commands import Block, Park
from durabridge.engine.task.lifecycle import LeaseLost
from durabridge.engine.task.records import CallRecord, own_name

BEGUN: Final = own_name("limit", "")
LOOK_SECONDS: Final = 0.5


class TaskLimits:
    """`arguments` reads the task's arguments, which only a key function needs."""

    def __init__(
        self, run: Run, limits: Sequence[Limit], arguments: Callable[[], Awaitable[Mapping[str, Any]]]
    ) -> None:
        self._run = run
        self._limits = limits
        self._arguments = arguments
        self._has_begun = False

    @asynccontextmanager
    async def entered(self) -> AsyncIterator[Outcome | None]:
        """Yield None if the run may go ahead, and otherwise how it ends. A task that is being stopped always may."""
        run = self._run
        taken = await self._take() if self._limits and not run.imposed() else None
        if not isinstance(taken, Permit):
            yield taken
            return
        taken.start()
        if not self._has_begun:
            self._has_begun = True
            run.recorder.note(BEGUN, CallRecord(kind="limit"), is_urgent=False)
        watching = asyncio.create_task(self._make_way(taken.rules))
        try:
            yield None
        finally:
            watching.cancel()

    async def _take(self) -> Permit | Outcome | None:
        run, header = self._run, self._run.ledger.header
        self._has_begun |= BEGUN in run.ledger.calls
        try:
            arguments = await self._arguments() if any(callable(it.key) for it in self._limits) else {}
            rules = task_rules(self._limits, header.task.owner, arguments, is_first_run=not self._has_begun)
        except InvalidInput:  # the run blocks the task, and says why
            return None
        except Exception as error:
            if header.has_acted:  # failing here would skip the undos of its actions
                return Outcome(Block(), f"The key of the task's limit no longer works. {RESTORE}\n{error}")
            return failure(error)
        if not rules:
            return None
        taken = await self._unless_shut_down(asyncio.create_task(run.permits.take(rules, 1)))
        if not isinstance(taken, NoPermit):
            return taken[0]
        questions = without_relayed(header, header.task.status.questions)
        return Outcome(Park(header.mail, None, questions, (taken.signal,), header.has_cleanup))

    async def _unless_shut_down(self, taking: asyncio.Task[list[Permit] | NoPermit]) -> list[Permit] | NoPermit:
        try:
            while not (await asyncio.wait([taking], timeout=LOOK_SECONDS))[0]:
                if time.monotonic() > self._run.ledger.give_up_at:
                    raise LeaseLost
            return taking.result()
        finally:
            taking.cancel()

    async def _make_way(self, rules: Sequence[LimitRule]) -> None:
        """Hand back a task that waits for other tasks and cannot park, if they may need its permit."""
        limiters = self._run.permits.limiters
        lines = [limiters.line(rule.row) for rule in rules if rule.at_once]
        while lines:
            await asyncio.sleep(LOOK_SECONDS)
            with suppress(Unavailable):
                is_in_the_way = self._waits_for_others() and any([await line.first(1) for line in lines])
                if is_in_the_way and self._waits_for_others():
                    self._run.leave()
                    return

    def _waits_for_others(self) -> bool:
        run = self._run
        if run.jobs.tasks or not run.recorder.replay.is_over:
            return False
        return bool(run.ledger.header.children) or any(rule_awaited(it.signal or "") for it in run.waits)
