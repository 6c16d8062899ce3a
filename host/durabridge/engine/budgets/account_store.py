"""Reads and commits accounts, and handles the errand that settles a task's usage."""

import asyncio
import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Final, NamedTuple, TypeVar

from durabridge.contract import NotFound, TaskKey
from durabridge.engine.budgets.accounts import Account, PeriodTotal, Posting, Spender
from durabridge.engine.budgets.amounts import Amounts
from durabridge.engine.budgets.model import Spending, settling
from durabridge.engine.budgets.totals import caps_of
from durabridge.engine.task.header import Header, owner_of, owner_text, read_header
from durabridge.engine.task.stored_json import StoredJson
from durabridge.engine.upkeep.batches import Batches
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
    """Identifies an account: the task `holder`'s, which is removed with that task, or else a tenant's."""

    owner: Owner
    holder: TaskKey = ""

    @classmethod
    def of_tenant(cls, tenant: str) -> "Address":
        return cls(Owner(tenant, ""))

    @property
    def key(self) -> str:
        prefix = self.holder or hashlib.sha256(owner_text(self.owner).encode()).hexdigest()[:34]
        return f"{prefix}.account"


def addresses_of(header: Header) -> list[Address]:
    """List the accounts that a task posts to, in the order of its caps."""
    owner = owner_of(header.task.owner)
    of_tasks = [Address(owner, cap.holder) for cap in caps_of(header) if cap.holder]
    return [*of_tasks, Address.of_tenant(owner.tenant)]


def asks_at(address: Address, header: Header, spending: Spending) -> bool:
    """Whether the task is waiting for an increase of this account's budget."""
    is_ending = header.task.status.state.is_terminal or header.cancel_requested or header.closing is not None
    return spending.request is not None and spending.request.cap.holder == address.holder and not is_ending


@dataclass(slots=True)
class _Update:
    posting: Posting
    then: Callable[[Account], Any] | None
    result: Any = None


class AccountStore(ErrandHandler):
    def __init__(self, store: Store, settings: Settings, clock: ClockWatch) -> None:
        super().__init__(store, settings)
        self._clock = clock
        self._batches = Batches[_Update]()

    async def post(self, address: Address, posting: Posting, then: Callable[[Account], T] | None = None) -> T | None:
        """Post to an account, and return the result of `then`. This does nothing if the task or the holder is gone.

        `then` changes the account in the same commit, and is called again after a conflict.
        """
        update = _Update(posting, then)
        await self._batches.submit(address, update, partial(self._commit, address))
        result: T | None = update.result
        return result

    async def handle(self, row: Row) -> Handled:
        """Settle a task. A new total takes two rounds, since it must be stored before any entry is dropped for it."""
        assert row.parent is not None
        header = await read_header(self.store, row.parent)
        settled = _AMOUNTS.load(row.header)
        if header is None or header.spending is None:
            return Handled(row.header)
        for address in addresses_of(header):
            await self.post(address, self._posting_from(address, header)._replace(settled=settled))
        used = header.spending.used
        return Handled(row.header) if used == settled else Handled(_AMOUNTS.dump(used), self.store.now())

    async def _commit(self, address: Address, updates: list[_Update]) -> bool:
        """Apply the updates in one commit. Return False after a conflict."""
        try:
            row = await self.store.get(address.key) or await self._open(address)
        except NotFound:
            return True
        account = ACCOUNT.load(row.header)
        now = self.store.now()
        ended = account.roll_over(now, is_for_tenant=not address.holder)
        await self._check_old_entries(address, account, now)
        new = list({update.posting.task for update in updates} - account.entries.keys())
        # Read after the account. If a task is settled in between, its entry has changed, and the commit conflicts.
        for task, settled in zip(new, await asyncio.gather(*map(self._settled, new)), strict=True):
            if settled is not None:
                account.entries[task] = Spender(settled, settled, now)
        known = [update for update in updates if update.posting.task in account.entries]
        for update in known:
            account.post(update.posting)
        for update in known:
            update.result = update.then(account) if update.then else None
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
        if row and holder and await store.get(holder) is None:  # it was removed just before the account existed
            await store.remove(row.key, row.version)
            raise NotFound
        if row is None:
            raise NotFound
        return row

    async def _settled(self, task: TaskKey) -> Amounts | None:
        """Read a task's settled total. Return None if the task has been removed."""
        row = await self.store.get(settling(task).key)
        if row:
            return _AMOUNTS.load(row.header)
        return {} if await self.store.get(task) else None

    async def _check_old_entries(self, address: Address, account: Account, now: float) -> None:
        """Refresh entries that have not been checked lately, to free what dead runs and erased tasks reserved."""
        old = [key for key, entry in account.entries.items() if abs(now - entry.checked_at) > self.lease_seconds]
        await asyncio.gather(*(self._check(address, account, key, now) for key in old[:CHECKS_AT_ONCE]))

    async def _check(self, address: Address, account: Account, task: TaskKey, now: float) -> None:
        entry = account.entries[task]
        entry.checked_at = now
        try:
            header = await read_header(self.store, task)
        except Damaged:  # the task cannot run, and must not make other tasks' postings fail
            entry.reserved, entry.asks = {}, False
            return
        if header is None:
            del account.entries[task]
        else:
            account.post(self._posting_from(address, header))

    def _posting_from(self, address: Address, header: Header) -> Posting:
        spending = header.spending or Spending()
        is_alive = header.lease is not None and header.due_at is not None and not self._clock.has_run_out(header.due_at)
        asks = asks_at(address, header, spending)
        return Posting(header.task.key, header.fence, spending.used, None if is_alive else {}, asks)
