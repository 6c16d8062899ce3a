"""Reads and writes the rows of limits, for one process.

A row's `Limiter` collects requests for permits and other changes, and applies all that have arrived in one *pass*,
with one commit. A pass also sets permits aside for the next tasks in line, and signals them. Passes repeat, through
conflicts and outages, until nothing is left to do, and then the limiter closes.
"""

import asyncio
import random
from collections.abc import Callable, Sequence
from contextvars import Context as Variables
from dataclasses import dataclass, field
from functools import partial
from typing import Final, NamedTuple, TypeAlias

from durabridge.contract import Task, TaskKey, Unavailable
from durabridge.engine.limits.audit import audit
from durabridge.engine.limits.limit import Declared, LimitRule, holder_of, name_in_line
from durabridge.engine.limits.line import Line, Waiter, new_version, signal_for
from durabridge.engine.limits.tally import Aside, Tally
from durabridge.engine.runs.outages import Outages
from durabridge.engine.upkeep.clock_watch import ClockWatch
from durabridge.engine.upkeep.errands import ErrandHandler, Handled, Wake
from durabridge.logs import logger
from durabridge.settings import Settings
from durabridge.stores import ANYTHING_DUE, Commit, Origin, Queue, Row, Store

TALLIES: Final = Queue("limit", "tallies")
CALLS_AT_ONCE: Final = 64
AUDITS_PER_LEASE: Final = 4

Edit: TypeAlias = Callable[[Tally], object]
"""A change to a tally. It must be safe to repeat, after a conflict or a commit whose reply was lost."""


class NoPermit(NamedTuple):
    """Says that the task is in this rule's line, and should ask again when it gets the signal."""

    rule: LimitRule
    signal: str


@dataclass(eq=False)
class PermitRequest:
    rule: LimitRule
    task: Task
    lease: str
    permits: Sequence[str]
    reply: asyncio.Future[Sequence[str] | NoPermit] = field(default_factory=asyncio.Future)


class Limiters(ErrandHandler):
    """This process's open limiters, and the handler of their rows. `wake` is told of each task that is called."""

    def __init__(
        self, store: Store, settings: Settings, clock: ClockWatch, outages: Outages, declared: Declared
    ) -> None:
        super().__init__(store, settings)
        self.clock = clock
        self.outages = outages
        self.declared = declared
        self.wake: Wake = store.hints.wake
        self.open: dict[str, Limiter] = {}

    def at(self, row: str) -> "Limiter":
        """Get or open a row's limiter. Do not keep it, since it closes when it has nothing left to do."""
        if row not in self.open:
            self.open[row] = Limiter(self, row)
        return self.open[row]

    def line(self, row: str) -> Line:
        return Line(self.store, row, self.wake)

    async def catch_up(self, rows: Sequence[str]) -> None:
        """Wait until what has been asked of these rows is done, or the store has failed."""
        await asyncio.gather(*(self.open[row].next_pass() for row in rows if row in self.open))

    async def close(self) -> None:
        await self.catch_up(list(self.open))
        working = [limiter.working for limiter in self.open.values()]
        for task in working:
            task.cancel()
        await asyncio.gather(*working, return_exceptions=True)

    async def handle(self, row: Row) -> Handled:
        """Make a pass. Its commit ends the errand's lease, so the result here is written only if the pass failed."""
        await self.at(row.key).next_pass()
        return Handled(row.header, self.store.now() + self.lease_seconds)


class Limiter:
    def __init__(self, limiters: Limiters, row: str) -> None:
        self._limiters = limiters
        self._store = limiters.store
        self._key = row
        self._line = limiters.line(row)
        self._edits: list[Edit] = []
        self._requests: list[PermitRequest] = []
        self._leaving: list[TaskKey] = []
        self._watchers: list[asyncio.Future[None]] = []
        self._calling: dict[TaskKey, int] = {}  # tickets not yet signalled, kept in case the store fails mid-pass
        self._must_look_again = False
        self.working = asyncio.create_task(self._work(), context=Variables())

    def ask(self, request: PermitRequest) -> None:
        self._requests.append(request)

    def edit(self, edit: Edit) -> None:
        self._edits.append(edit)

    def withdraw(self, task: TaskKey) -> None:
        """Take a task out of the line, and free what was set aside for it."""
        self._leaving.append(task)

    def next_pass(self) -> asyncio.Future[None]:
        self._watchers.append(asyncio.get_running_loop().create_future())
        return self._watchers[-1]

    async def _work(self) -> None:
        pause = 0.02
        while self._edits or self._requests or self._leaving or self._watchers or self._must_look_again:
            watchers, self._watchers = self._watchers, []
            has_failed = not await self._try_pass()
            if self._must_look_again and not (has_failed or self._requests):
                self._watchers += watchers
                continue
            for watcher in watchers:
                if not watcher.done():
                    watcher.set_result(None)
            if has_failed:
                await asyncio.sleep(pause)
            pause = min(pause * 2, 1) if has_failed else 0.02
        del self._limiters.open[self._key]

    async def _try_pass(self) -> bool:
        try:
            self._must_look_again = False
            conflicts = 0
            while not await self._pass():
                conflicts += 1
                await asyncio.sleep(random.uniform(0, min(0.002 * conflicts, 0.05)))
            return True
        except Unavailable as error:
            self._limiters.outages.note(error)
        except Exception:
            logger.exception("The engine failed while counting for the limit %s.", self._key)
        self._must_look_again = True
        return False

    async def _pass(self) -> bool:
        """Return False after a conflict. Requests and edits stay queued until they are committed."""
        leaving = list(self._leaving)
        await asyncio.gather(*map(self._line.leave, leaving))
        del self._leaving[: len(leaving)]  # not later: the task may rejoin before a pass is repeated
        self._edits += [partial(_drop_aside, it) for it in leaving]
        row = await self._store.get(self._key)
        self._requests = [it for it in self._requests if not it.reply.done()]
        if row is None and self._requests:
            row = await self._create(self._requests[0])
        edits, requests = list(self._edits), list(self._requests)
        if row is None and requests:
            return False
        if row and not await self._update(row, edits, requests):
            return False
        del self._edits[: len(edits)], self._requests[: len(requests)]
        return True

    async def _create(self, request: PermitRequest) -> Row | None:
        rule, now = request.rule, self._store.now()
        tally = Tally(rule=rule, audit_at=self._next_audit())
        commit = Commit(self._key, new_version(), tally.encode(), now, queue=TALLIES.name, due_at=tally.audit_at)
        await self._store.create(commit, Origin(TALLIES.kind, holder_of(rule, request.task.owner)))
        return await self._store.get(self._key)

    async def _update(self, row: Row, edits: Sequence[Edit], requests: Sequence[PermitRequest]) -> bool:
        tally = Tally.model_validate_json(row.header)
        if requests:  # the limit's numbers may have changed in the code
            tally.rule = requests[-1].rule
        for edit in edits:
            edit(tally)
        is_audit_due = self._store.now() >= tally.audit_at
        if is_audit_due:
            await audit(tally, self._store, self._line, self._limiters.clock, self._limiters.lease_seconds)
            tally.audit_at = self._next_audit()
        now = self._store.now()
        tally.forget_the_past(now)
        called, has_line = await self._set_aside_for_next(tally, now)
        called |= {task: it.ticket for task, it in tally.aside.items() if self._calling.get(task) == it.ticket}
        were_called = set(tally.aside)
        taken = [tally.take(it.permits, it.task.key, it.lease, now, is_behind=has_line) for it in requests]
        refused = {it.task.key: it.task for it, permits in zip(requests, taken, strict=True) if not permits}
        tickets, joining = await self._find_places(tally, refused, were_called)
        has_line |= bool(refused)

        if (is_audit_due or row.lease) and tally.is_unused(now) and not has_line:
            return await self._store.remove(row.key, row.version)
        self._calling = called
        if not await self._write(row, tally, tally.due_at(now, has_line=has_line), has_line):
            return False
        # Room that is freed before these tasks have joined the line goes to nobody, so make another pass.
        self._must_look_again = bool(joining) or (has_line and tally.room(now) > 0)
        await asyncio.gather(*(self._line.join(it, tickets[it.task]) for it in joining))
        for request, permits in zip(requests, taken, strict=True):
            if not request.reply.done():
                rule, task = request.rule, request.task.key
                request.reply.set_result(permits or NoPermit(rule, signal_for(rule, tickets[task])))
        await asyncio.gather(*(self._call(task, ticket, tally.rule) for task, ticket in called.items()))
        self._calling = {}
        return True

    async def _set_aside_for_next(self, tally: Tally, now: float) -> tuple[dict[TaskKey, int], bool]:
        """Set permits aside for the first tasks in line. Return their tickets, and whether others still wait."""
        room = min(tally.room(now), CALLS_AT_ONCE)
        # A task that has just been called may still be in the line, so read enough to skip those.
        waiters = await self._line.first(room + 1 + len(tally.aside))
        waiters = [it for it in waiters if it.task not in tally.aside]
        tickets = await asyncio.gather(*(self._line.ticket_of(it.task) for it in waiters[:room]))
        called = {}
        for waiter, ticket in zip(waiters, tickets, strict=False):
            if ticket:
                called[waiter.task] = ticket
                tally.aside[waiter.task] = Aside(since=now, ticket=ticket)
                tally.front = max(tally.front, waiter.place)
        return called, len(waiters) > room

    async def _find_places(
        self, tally: Tally, refused: dict[TaskKey, Task], were_called: set[TaskKey]
    ) -> tuple[dict[TaskKey, int], list[Waiter]]:
        """Return each refused task's ticket, and the places of those that are not in the line yet.

        A task that was called and still got no permit goes back to the front.
        """
        tickets, joining = {}, []
        known = await asyncio.gather(*map(self._line.ticket_of, refused))
        for task, ticket in zip(refused.values(), known, strict=True):
            tickets[task.key] = ticket or new_version()
            if not ticket:
                tenant = name_in_line(task.owner.tenant_id)
                place = tally.front if task.key in were_called else tally.next_place(tenant, task.weight)
                joining.append(Waiter(task.key, place))
        return tickets, joining

    async def _write(self, row: Row, tally: Tally, due_at: float, has_line: bool) -> bool:
        header, now = tally.encode(), self._store.now()
        if (header, due_at, None) == (row.header, row.due_at, row.lease):
            return True
        commit = Commit(
            row.key, row.version + 1, header, now, queue=TALLIES.name, due_at=due_at, expected_lease=row.lease
        )
        is_written = await self._store.commit(commit)
        if is_written and has_line and row.due_at is not None and due_at < row.due_at:
            await self._store.hints.wake(ANYTHING_DUE)
        return is_written

    async def _call(self, task: TaskKey, ticket: int, rule: LimitRule) -> None:
        if not await self._line.call(task, ticket, rule):
            self.edit(partial(_drop_aside, task, ticket=ticket))
            self._must_look_again = True

    def _next_audit(self) -> float:
        return self._store.now() + self._limiters.lease_seconds / AUDITS_PER_LEASE


def _drop_aside(task: TaskKey, tally: Tally, ticket: int | None = None) -> None:
    if task in tally.aside and ticket in (None, tally.aside[task].ticket):
        del tally.aside[task]
