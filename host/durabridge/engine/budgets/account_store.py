"""Reads and commits accounts, and attends to the errand that settles a task."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Final, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from durabridge.contract import NotFound, TaskKey
from durabridge.engine.budgets.accounts import Account, PeriodTotal, Posting, Spender
from durabridge.engine.budgets.amounts import Amounts
from durabridge.engine.budgets.model import Spending, settling
from durabridge.engine.budgets.totals import caps_of
from durabridge.engine.task.header import Header, owner_of, owner_text, read_header
from durabridge.engine.task.stored_json import StoredJson
from durabridge.engine.upkeep.clock_watch import ClockWatch
from durabridge.engine.upkeep.errands import ErrandHandler, Handled
from durabridge.settings import Settings
from durabridge.stores import Commit, Damaged, Origin, Owner, Records, Row, Store

T = TypeVar("T")

ACCOUNT: Final = StoredJson(Account)
PERIOD_TOTAL: Final = StoredJson(PeriodTotal)
_AMOUNTS: Final = StoredJson(Amounts)

CHECKS_AT_ONCE: Final = 16
"""The most old entries that one commit checks."""


class Address(NamedTuple):
    """Identifies an account: that of the task `holder`, which is removed with it, or else a tenant's."""

    owner: Owner
    holder: TaskKey = ""

    @property
    def key(self) -> str:
        return f"{self.holder or hashlib.sha256(owner_text(self.owner).encode()).hexdigest()[:34]}.account"


def addresses_of(header: Header) -> list[Address]:
    """All that a task posts to, in the order of its caps."""
    owner, caps = owner_of(header.task.owner), caps_of(header)
    return [*(Address(owner, cap.holder) for cap in caps if cap.holder), Address(Owner(owner.tenant, ""))]


def asks_at(address: Address, header: Header, spending: Spending) -> bool:
    is_ending = header.task.status.state.is_terminal or header.cancel_requested or header.closing is not None
    return spending.request is not None and spending.request.cap.holder == address.holder and not is_ending


@dataclass(eq=False, slots=True)
class _Visit:
    posting: Posting
    then: Callable[[Account], Any]
    result: Any = None
    is_done: bool = False


class _Line:
    """The visits that wait for one account. They share a commit, or they would keep conflicting."""

    def __init__(self) -> None:
        self.lock = asyncio.Lock()
        self.visits: dict[_Visit, None] = {}


class AccountStore(ErrandHandler):
    """Reads and writes accounts. It is also the `ErrandHandler` that settles them."""

    def __init__(self, store: Store, settings: Settings, clock: ClockWatch) -> None:
        super().__init__(store, settings)
        self._clock = clock
        self._lines = WeakValueDictionary[Address, _Line]()

    async def post(self, address: Address, posting: Posting, then: Callable[[Account], T] | None = None) -> T | None:
        """`then` works on the account in the same commit, and may be called again after a conflict.

        Nothing is done if the task or the account's holder has been removed.
        """
        line, visit = self._lines.setdefault(address, _Line()), _Visit(posting, then or (lambda _: None))
        line.visits[visit] = None
        try:
            async with line.lock:
                while not visit.is_done:
                    visits = [it for it in line.visits if not it.is_done]
                    is_done = await self._commit(address, visits)
                    for it in visits:
                        it.is_done = is_done
        finally:
            del line.visits[visit]
        result: T | None = visit.result
        return result

    async def handle(self, row: Row) -> Handled:
        """A total is on disk as settled before any entry is dropped for it, so a new total takes two rounds."""
        assert row.parent is not None
        header, settled = await read_header(self.store, row.parent), _AMOUNTS.load(row.header)
        if header is None or header.spending is None:
            return Handled(row.header)
        for address in addresses_of(header):
            await self.post(address, self._standing(address, header)._replace(settled=settled))
        used = header.spending.used
        return Handled(row.header) if used == settled else Handled(_AMOUNTS.dump(used), self.store.now())

    async def _commit(self, address: Address, visits: list[_Visit]) -> bool:
        """False after a conflict."""
        try:
            row = await self.store.get(address.key) or await self._open(address)
        except NotFound:
            return True
        account, now = ACCOUNT.load(row.header), self.store.now()
        ended = account.turn_to(now, is_tenants=not address.holder)
        await self._check_old_entries(address, account, now)
        new = list({visit.posting.task for visit in visits} - account.entries.keys())
        # Read after the account. If a task is settled in between, its entry has changed, and the commit conflicts.
        for task, settled in zip(new, await asyncio.gather(*map(self._settled, new)), strict=True):
            if settled is not None:
                account.entries[task] = Spender(settled, settled, now)
        known = [visit for visit in visits if visit.posting.task in account.entries]
        for visit in known:
            account.post(visit.posting)
        for visit in known:
            visit.result = visit.then(account)
        account.drop_idle_entries()
        header = ACCOUNT.dump(account)
        if header == row.header:
            return True
        past: Records = {("about", total.label): PERIOD_TOTAL.dump(total) for total in ended}
        return await self.store.commit(Commit(row.key, row.version + 1, header, now, records=past))

    async def _open(self, address: Address) -> Row:
        store, holder = self.store, address.holder or None
        if holder and await store.get(holder) is None:
            raise NotFound
        await store.create(Commit(address.key, 1, b"{}", store.now()), Origin("account", address.owner, parent=holder))
        row = await store.get(address.key)
        if row and holder and await store.get(holder) is None:  # it was removed just now, and did not take this along
            await store.remove(row.key, row.version)
            raise NotFound
        if row is None:
            raise NotFound
        return row

    async def _settled(self, task: TaskKey) -> Amounts | None:
        """None if the task has been removed."""
        row = await self.store.get(settling(task).key)
        if row:
            return _AMOUNTS.load(row.header)
        return {} if await self.store.get(task) else None

    async def _check_old_entries(self, address: Address, account: Account, now: float) -> None:
        """Check up on quiet tasks, so that nobody waits for a dead run or for a task that was erased."""
        old = [key for key, entry in account.entries.items() if abs(now - entry.checked_at) > self.lease_seconds]
        await asyncio.gather(*(self._check(address, account, key, now) for key in old[:CHECKS_AT_ONCE]))

    async def _check(self, address: Address, account: Account, task: TaskKey, now: float) -> None:
        entry = account.entries[task]
        entry.checked_at = now
        try:
            header = await read_header(self.store, task)
        except Damaged:  # it cannot run, and its trouble must not become that of whoever posts next
            entry.reserved, entry.asks = {}, False
            return
        if header is None:
            del account.entries[task]
        else:
            account.post(self._standing(address, header))

    def _standing(self, address: Address, header: Header) -> Posting:
        spending = header.spending or Spending()
        is_alive = header.lease is not None and header.due_at is not None and not self._clock.has_run_out(header.due_at)
        asks = asks_at(address, header, spending)
        return Posting(header.task.key, header.fence, spending.used, None if is_alive else {}, asks)
