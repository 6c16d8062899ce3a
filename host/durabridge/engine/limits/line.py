"""The tasks that wait for one limit. Each has one small row, however many of its steps wait.

All lines share one queue of the due index, where a row's due time serves as its place in line. The row's owner is the
limit, because a store can find one owner's due rows quickly. The row holds only the task's id, and is removed when
the task is called.
"""

import secrets
from collections.abc import Sequence
from contextlib import suppress
from typing import Final, NamedTuple

from durabridge.contract import NotFound, TaskKey, WrongState
from durabridge.engine.limits.limit import LimitRule
from durabridge.engine.task.applying import apply
from durabridge.engine.task.commands import Signal
from durabridge.engine.task.header import Header
from durabridge.engine.task.queues import WAITERS
from durabridge.engine.task.records import OWN
from durabridge.engine.upkeep.errands import Wake
from durabridge.stores import Commit, Origin, Owner, Store

_SIGNAL: Final = f"{OWN}limit "


class Waiter(NamedTuple):
    task: TaskKey
    place: float


def new_version() -> int:
    """Pick a random first version, so a writer that read an earlier row under this key cannot match it."""
    return 1 + secrets.randbelow(2**30)


def signal_for(rule: LimitRule, ticket: int) -> str:
    return f"{_SIGNAL}{rule.rank} {rule.row} {rule.name} {ticket}"


def rule_awaited(signal: str) -> LimitRule | None:
    """Parse the rule, without its numbers, from a limit's signal. Return None for any other signal."""
    if not signal.startswith(_SIGNAL):
        return None
    rank, row, name, _ = signal.removeprefix(_SIGNAL).split(" ")
    return LimitRule(int(rank), row, name)


def task_of(waiter_key: str) -> TaskKey:
    return waiter_key.rpartition("-")[2]


def waits_for_later(header: Header, rule: LimitRule) -> bool:
    """Whether the task is parked for a limit that is taken after this one. Only then may it keep this one."""
    awaited = filter(None, map(rule_awaited, header.awaited_signals))
    return any((it.rank, it.row) > (rule.rank, rule.row) for it in awaited)


class Line:
    """A waiter's *ticket* is the version of its row. It is part of the signal's name, which makes that unique."""

    def __init__(self, store: Store, row: str, wake: Wake) -> None:
        self._store = store
        self._owner = Owner("", row)
        self._prefix = f"{row}-"
        self._wake = wake

    async def first(self, count: int) -> Sequence[Waiter]:
        rows = await self._store.due(WAITERS, count, owner=self._owner)
        return [Waiter(task_of(it.key), it.due_at) for it in rows]

    async def ticket_of(self, task: TaskKey) -> int | None:
        row = await self._store.get(self._prefix + task)
        return row.version if row else None

    async def join(self, waiter: Waiter, ticket: int) -> None:
        key, now = self._prefix + waiter.task, self._store.now()
        commit = Commit(key, ticket, b"{}", now, queue=WAITERS.name, due_at=waiter.place)
        await self._store.create(commit, Origin(WAITERS.kind, self._owner))

    async def leave(self, task: TaskKey, ticket: int | None = None) -> None:
        ticket = ticket or await self.ticket_of(task)
        if ticket:
            await self._store.remove(self._prefix + task, ticket)

    async def call(self, task: TaskKey, ticket: int, rule: LimitRule) -> bool:
        """Signal a task to ask again. Return False if it will not come.

        Its row is removed first, so that a crash cannot leave a row whose signal has already been sent.
        """
        await self.leave(task, ticket)
        signal = signal_for(rule, ticket)
        with suppress(NotFound, WrongState):  # it has ended
            header = (await apply(self._store, task, Signal(signal, b"null"))).header
            is_due = header.due_at is not None and header.due_at <= self._store.now()
            if is_due and not header.lease:
                await self._wake(task)
            return bool(header.lease) or is_due or waits_for_later(header, rule)
        return False
