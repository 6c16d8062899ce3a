"""The calls of one run that wait for permits.

Calls under the same rules wait in one `PermitQueue`, in order, and it asks for all of their permits in one request.
The task has a single place in each limit's line, which its queues share.
"""

import asyncio
from collections.abc import Callable, Sequence
from contextvars import Context as Variables
from dataclasses import replace
from functools import partial
from typing import Any, Final, TypeAlias

from durabridge.engine.limits.limit import Limit, LimitRule, step_rules
from durabridge.engine.limits.limiter import NoPermit
from durabridge.engine.limits.permits import Permit
from durabridge.engine.runs.jobs import Job
from durabridge.engine.runs.run import Run
from durabridge.engine.runs.waits import Kind, Wait
from durabridge.engine.task.mail import signal_name

MOST_ASKED: Final = 256
LOOK_SECONDS: Final = 0.5

Taker: TypeAlias = Callable[[Permit], None]


class PermitQueues:
    def __init__(self, run: Run) -> None:
        self.run = run
        self.all: dict[tuple[object, ...], PermitQueue] = {}

    def rules_for(self, limits: Sequence[Limit], call: partial[Any]) -> tuple[LimitRule, ...]:
        if not limits:
            return ()
        self.run.resources.limiters.declared.add(limits, "steps")
        return step_rules(limits, self.run.ledger.header.task.owner, call.func, call.args, call.keywords)

    def join(self, rules: tuple[LimitRule, ...], kind: Kind, taker: Taker) -> "PermitQueue":
        """Queue `taker` to be called with a permit. The permit is asked for only when waits of this `kind` may end."""
        key = (self.run.function, kind, rules)
        if key not in self.all:
            self.all[key] = PermitQueue(self, key, rules, kind)
        self.all[key].takers[taker] = None
        return self.all[key]

    def in_line_of(self, rule: LimitRule) -> list["PermitQueue"]:
        return [it for it in self.all.values() if it.refusal and it.refusal.rule == rule]


class LimitGate:
    """The `Gate` that gets a permit for each try of one step or action."""

    __slots__ = ("_leave", "_queues", "_wait", "permit", "rules")

    def __init__(self, queues: PermitQueues, rules: tuple[LimitRule, ...]) -> None:
        self.rules = rules
        self.permit: Permit | None = None
        self._queues = queues
        self._leave: Callable[[], None] | None = None
        self._wait: Wait | None = None  # set from when it gets a permit until it may use it

    def held(self, wait: Wait) -> Wait:
        """Get the permit as part of the wait. `enter` would not do, as reconciling an action skips it."""
        return replace(wait, then=partial(self._seek, wait.kind, wait.then))

    async def enter(self) -> bool:
        return True

    def give_up(self) -> None:
        if self._wait:
            self._queues.run.waits.discard(self._wait)

    def _seek(self, kind: Kind, then: Callable[[], None]) -> None:
        def take(permit: Permit) -> None:
            self.permit, self._leave = permit, None
            self._wait = self._queues.run.waits.add(Wait(kind, partial(self._seek, kind, then), until=0))

        if self.permit and self.permit.is_held:
            then()
        else:
            self._leave = partial(self._queues.join(self.rules, kind, take).leave, take)

    def release(self) -> None:
        """Give up the step's place in the line, or its permit."""
        if self._leave:
            self._leave()
        if self.permit:
            self.permit.give_back()
        self.permit = self._leave = None


class PermitQueue:
    """Calls that ask for permits together. Between requests it has only a `Wait`, so the task can park."""

    def __init__(self, queues: PermitQueues, key: tuple[object, ...], rules: tuple[LimitRule, ...], kind: Kind) -> None:
        self.takers: dict[Taker, None] = {}
        self.refusal: NoPermit | None = None
        self._queues = queues
        self._run = queues.run
        self._function = queues.run.function
        self._key = key
        self._rules = rules
        self._kind = kind
        self._job: Job | None = None
        self._wait = self._run.waits.add(Wait(kind, self._start_asking, until=0))

    def leave(self, taker: Taker) -> None:
        if taker not in self.takers:
            return
        del self.takers[taker]
        if self.takers:
            return
        self._close()
        if self._job:
            self._job.cancel()
        self._withdraw_where_unneeded()

    def _close(self) -> None:
        self._run.waits.discard(self._wait)
        if self._queues.all.get(self._key) is self:
            del self._queues.all[self._key]

    def _start_asking(self) -> None:
        if not self.takers:  # they all left just before this wait fired
            return
        self.refusal = None
        # A step in flight may still finish after the others are cut off, so its request must go on.
        cancellable = self._kind is not Kind.INNER
        self._job = self._run.jobs.start(self._ask(), Variables(), cancellable=cancellable, then=self._wait_again)

    async def _ask(self) -> None:
        while self.takers and not self.refusal:
            taken = await self._take()
            if isinstance(taken, NoPermit):
                self.refusal = taken
                self._withdraw_where_unneeded()
                continue
            for permit in taken:
                self._hand_out(permit)
            for other in (it for rule in self._rules for it in self._queues.in_line_of(rule)):
                other._ask_soon()  # this queue may have taken the permit that was set aside for the other

    async def _take(self) -> list[Permit] | NoPermit:
        taking = self._run.permits.take(self._rules, min(len(self.takers), MOST_ASKED))
        if self._kind is not Kind.INNER:
            return await taking
        task = asyncio.create_task(taking)
        try:
            while not (task.done() or self._function.is_gone):  # nothing else would end this wait in an outage
                await asyncio.wait([task], timeout=LOOK_SECONDS)
        except asyncio.CancelledError:
            if task.cancel():  # otherwise it has just taken permits, which must be handed out or returned
                raise
        task.cancel()
        return await task

    def _hand_out(self, permit: Permit) -> None:
        taker = next(iter(self.takers), None)
        if taker is None:
            permit.give_back()
            return
        del self.takers[taker]
        if not self.takers:
            self._close()
        taker(permit)

    def _withdraw_where_unneeded(self) -> None:
        """Give up the task's place in line, and its permit set aside, for each rule that no queue needs now."""
        for rule in self._rules:
            if not any(queue._needs(rule) for queue in self._queues.all.values()):
                self._run.permits.limiter(rule).withdraw(self._run.ledger.key)

    def _needs(self, rule: LimitRule) -> bool:
        """Whether it needs this rule's permit now, which it does not while it waits for an earlier rule."""
        return rule in self._rules and (self.refusal is None or self.refusal.rule >= rule)

    def _ask_soon(self) -> None:
        self.refusal = None
        if self._job is None and self._wait in self._run.waits:
            self._run.waits.discard(self._wait)
            self._wait_again()

    def _wait_again(self) -> None:
        self._job = None
        if not self.takers or self._function.is_gone:
            self._close()
        elif self.refusal:
            signal = self.refusal.signal
            wait = Wait(self._kind, self._start_asking, mail=signal_name(signal), signal=signal)
            self._wait = self._run.waits.add(wait)
        else:
            self._wait = self._run.waits.add(Wait(self._kind, self._start_asking, until=0))
