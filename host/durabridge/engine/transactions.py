"""Starts a task in the user's transaction, which it carries past the host's `admit` to the supervisor's `create`.

That is in a context variable, since a host may pass on another `Admission` than it was given. Every asyncio task that
`admit` starts inherits that variable and may outlive the call, so the transaction is taken back when `admit` ends.
"""

import asyncio
import threading
from collections.abc import Sequence
from contextvars import ContextVar
from functools import partial
from typing import Any, Final, Literal

from durabridge.blocking import run_with_callback
from durabridge.contract import Admission, Identity, SetupError, TaskKey
from durabridge.gateway import Gateway
from durabridge.stores import Store
from durabridge.stores.borrowed import Execute, ExecuteBlocking, Rows, savepoint
from durabridge.stores.transactions import Admitting, JoinsTransactions


class _Loan:
    """The user's connection, for as long as it is ours to use."""

    def __init__(self, store: Store, execute: Execute) -> None:
        self.store = store
        self.state: Literal["open", "done", "failed"] = "open"
        self._execute = execute
        self._turn = asyncio.Lock()

    async def execute(self, statement: str, values: Sequence[Any]) -> Rows:
        async with self._turn:  # the host may create several tasks at once
            return await self._execute(statement, values)

    async def execute_while_open(self, statement: str, values: Sequence[Any]) -> Rows:
        async with self._turn:
            if self.state != "open":
                raise RuntimeError("The host's admit did not wait for this create, and its transaction has gone on.")
            return await self._execute(statement, values)


_lent: Final[ContextVar[tuple[_Loan, Admitting] | None]] = ContextVar("durabridge_transaction", default=None)


def store_for_new_task(store: Store) -> Admitting:
    """Background work that outlives a successful `admit` makes ordinary tasks. After a failure it can make none."""
    loan, joined = _lent.get() or (None, store)
    return joined if loan and loan.store is store and loan.state != "done" else store


class Starter:
    """Belongs to the event loop on which it is made."""

    def __init__(self, store: Store, gateway: Gateway) -> None:
        self._store = store
        self._gateway = gateway
        self._loop = asyncio.get_running_loop()
        self._thread = threading.current_thread()

    async def start(self, execute: Execute, identity: Identity, request: Admission) -> TaskKey:
        if not isinstance(self._store, JoinsTransactions):
            raise SetupError("A task can be started in a transaction only if the app's store is PostgreSQL.")
        loan = _Loan(self._store, execute)
        async with savepoint(loan.execute):
            token = _lent.set((loan, self._store.within(loan.execute_while_open)))
            try:
                key = await self._gateway.admit(identity, request)
                loan.state = "done"
                return key
            except BaseException:
                loan.state = "failed"
                raise
            finally:
                _lent.reset(token)

    def start_blocking(self, execute: ExecuteBlocking, identity: Identity, request: Admission) -> TaskKey:
        """The statements run on this thread, to which a connection of Django's is tied."""
        if threading.current_thread() is self._thread:
            raise RuntimeError("start_in_sync would block the app's own event loop. Call it in a thread.")
        return run_with_callback(self._loop, partial(self.start, identity=identity, request=request), execute)
