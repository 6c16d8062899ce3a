"""`App` ties the parts together: tasks, a store, a host, an authenticator and the bridges."""

import asyncio
import os
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, aclosing, asynccontextmanager, nullcontext
from copy import copy
from dataclasses import dataclass
from functools import partial
from typing import Any, Literal, TypeVar, Unpack, overload

from durabridge.adapting import adapted
from durabridge.blocking import Background
from durabridge.contract import (
    Admission,
    Authenticator,
    DurableProtocolHost,
    Identity,
    SetupError,
    TaskKey,
    Unavailable,
    WrongState,
)
from durabridge.engine.budgets.budget import TenantBudgets, checked
from durabridge.engine.catalogue.definition import Definition, TaskFunction, TaskOptions
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.ctx.actions import Done
from durabridge.engine.errors import ActionFailed
from durabridge.engine.host import Host
from durabridge.engine.inheritance.records import ChangedChildren, Choices
from durabridge.engine.operating.belonging import claim
from durabridge.engine.operating.census import keep_gauges
from durabridge.engine.operating.erasure import WAIT_SECONDS, Erasure, Subject, erase
from durabridge.engine.operating.migration import require_whole
from durabridge.engine.operating.operator import Operator
from durabridge.engine.operating.retry import retry
from durabridge.engine.schedules.declaration import Schedule, ScheduleOptions
from durabridge.engine.schedules.timetable import Timetable
from durabridge.engine.supervisor import StoreSupervisor
from durabridge.engine.transactions import Starter
from durabridge.gateway import Gateway, wake
from durabridge.server import Service, Sinks, find_plugins
from durabridge.server.application import NOT_RUNNING, Application, AppOptions
from durabridge.server.operators import Operators, require_apart
from durabridge.stores import DEFAULT_URL, Clock, Store, describe_store, needs_upgrade, open_store
from durabridge.stores.borrowed import borrow, borrow_blocking
from durabridge.stores.encryption import KeyText, keys_from, protected
from durabridge.stores.encryption.opening import NOT_ENCRYPTED

Function = TypeVar("Function", bound=TaskFunction)
OpenStore = Callable[[], AbstractAsyncContextManager[Store]]


@dataclass(frozen=True, slots=True)
class Running:
    """The live parts of an app, as `app.running()` yields them."""

    supervisor: StoreSupervisor
    host: DurableProtocolHost
    gateway: Gateway
    service: Service
    store: Store
    state: Any


class App(Application):
    """A set of durable tasks. `docs/reference/configuration.md` explains each argument."""

    def __init__(
        self,
        name: str,
        *,
        store: str | OpenStore | None = None,
        store_as: str | None = None,
        encryption_key: KeyText | None = None,
        host: Callable[[StoreSupervisor], DurableProtocolHost] = Host,
        lifespan: Callable[[], AbstractAsyncContextManager[Any]] = nullcontext,
        clock: Clock | None = None,
        tenant_budget: TenantBudgets = None,
        operators: Authenticator | None = None,
        **options: Unpack[AppOptions],
    ) -> None:
        super().__init__(name, **options)
        self.store = store or os.environ.get("DURABRIDGE_STORE") or DEFAULT_URL
        self.store_as = store_as or name
        self.encryption_keys = keys_from(encryption_key)
        self._make_host = host
        self._lifespan = lifespan
        self.clock = clock
        self.tenant_budget = checked(tenant_budget)
        self.operators = operators
        self.registry = Registry()
        self.timetable = Timetable()
        self._host: DurableProtocolHost | None = None
        self._supervisor: StoreSupervisor | None = None
        self._opened: Store | None = None
        self._starter: Starter | None = None
        self._spare_starter = Background(self._only_to_start)

    @overload
    def task(self, fn: Function, /) -> Function: ...
    @overload
    def task(self, /, **options: Unpack[TaskOptions]) -> Callable[[Function], Function]: ...
    def task(
        self, fn: Function | None = None, /, **options: Unpack[TaskOptions]
    ) -> Function | Callable[[Function], Function]:
        """Register an async function, with or without `ctx`, as one MCP tool and one A2A skill.

        `docs/guides/tasks.md` explains the options.
        """

        def register(fn: Function) -> Function:
            self.registry.add(Definition(fn, **options))
            return fn

        return register if fn is None else register(fn)

    def add(self, work: object, /, **options: Any) -> None:
        """Serve work that you already have: a framework's agent, a workflow or a remote agent."""
        servable = adapted(work)
        if servable is None:
            raise SetupError(f"app.add() cannot serve a {type(work).__name__}. For a function, use @app.task.")
        servable.add_to(self, **options)

    def schedule(self, task: str | TaskFunction, cron: str, /, **options: Unpack[ScheduleOptions]) -> None:
        """Start a registered task as `owner` at each time that `cron` names. See `docs/guides/schedules.md`."""
        self.timetable.add(Schedule(self.registry, task, cron, **options))

    @property
    def supervisor(self) -> StoreSupervisor:
        if self._supervisor is None:
            raise RuntimeError(NOT_RUNNING)
        return self._supervisor

    async def send(self, key: TaskKey, name: str, value: Any = None) -> None:
        """Deliver a value to the task's `ctx.receive(name)`. It is on disk when this returns."""
        await self.supervisor.send(key, name, value)
        await self._wake(key)

    async def resume(self, key: TaskKey, *, by: str = "the app") -> None:
        """Let a blocked task try again. `by` is recorded."""
        await self.supervisor.resume(key, by=by)
        await self._wake(key)

    async def resolve(self, key: TaskKey, action: str, outcome: Done | ActionFailed, *, by: str) -> None:
        """Settle an action whose outcome is unknown, so that its blocked task goes on. `by` is recorded."""
        await self.supervisor.resolve(key, action, outcome, by=by)
        await self._wake(key)

    async def retry(
        self,
        key: TaskKey,
        *,
        by: str = "the app",
        version: int | str | None = None,
        keep_done: bool = False,
        keep_failures: bool = False,
        changed_children: ChangedChildren = "block",
    ) -> TaskKey:
        """Run a failed or canceled task again as a new one that keeps its finished steps, and return that one's id.

        Asking again gives the same id. `version` moves it to another version of the task.
        The other options are those of `durabridge tasks retry`.
        """
        if self._opened is None:
            raise RuntimeError(NOT_RUNNING)
        choices = Choices(keep_done, keep_failures, changed_children)
        retried = await retry(
            self._opened, key, by=by, version=None if version is None else str(version), choices=choices
        )
        await self._wake(retried.retry)
        return retried.retry

    async def start_in(self, transaction: object, identity: Identity, request: Admission) -> TaskKey:
        """Start a task that exists, and runs, only if your own PostgreSQL transaction commits.

        `transaction` is the async connection or session that has it open. See `docs/guides/transactions.md`.
        """
        if self._starter is None:
            raise RuntimeError(NOT_RUNNING)
        return await self._starter.start(borrow(transaction), identity, request)

    def start_in_sync(self, transaction: object, identity: Identity, request: Admission) -> TaskKey:
        """`start_in` for a blocking connection or session. The app need not be running in this process."""
        execute = borrow_blocking(transaction)
        return (self._starter or self._spare_starter.get()).start_blocking(execute, identity, request)

    async def erase(
        self,
        *,
        tenant: str | None = None,
        owner: Identity | None = None,
        task: TaskKey | None = None,
        wait: float = WAIT_SECONDS,
    ) -> Erasure:
        """Delete all of a tenant, an owner or a task for good. Unfinished tasks are canceled and undone first.

        If some cannot end, or none has for `wait` seconds, it erases the rest and raises `WrongState`, naming them.
        """
        subject = Subject.of(tenant=tenant, owner=owner, task=task)
        if self._opened is None:
            raise RuntimeError(NOT_RUNNING)
        erasure = await erase(self._opened, subject, by="app.erase", wait=wait, wake=self._wake)
        if not erasure.is_complete:
            raise WrongState(" ".join([erasure.shortfall, *map(str, erasure.left)]))
        return erasure

    @asynccontextmanager
    async def running(
        self, *, worker: bool | Literal["wake"] = True, bridges: bool = True, store: OpenStore | None = None
    ) -> AsyncIterator[Running]:
        """Open the store and serve. With `worker`, also run tasks, and hand them back on leaving.

        With `worker="wake"`, call the host's `wake` for each task that comes due, and leave the running to its queue.
        `store` takes the place of the app's own.
        """
        async with self._starting(bridges=bridges) as (stack, plugins):
            stack.callback(self._stopped)
            self.timetable.check_against(self.registry)
            if self.operators is not None:
                require_apart(self.operators, self.auth)
            chosen = store or self.store
            if self.encryption_keys and isinstance(chosen, str) and await needs_upgrade(chosen):
                raise SetupError(NOT_ENCRYPTED)  # now, while the older release could still go back to it
            opening = open_store(chosen, self.clock) if isinstance(chosen, str) else chosen()
            opened = await stack.enter_async_context(protected(opening, self.encryption_keys, "serve"))
            await self._take_store(opened, describe_store(chosen) if isinstance(chosen, str) else "The store")
            self._opened = opened
            state = await stack.enter_async_context(self._lifespan())
            self._supervisor = supervisor = StoreSupervisor(opened, self.registry, self.settings, state)
            supervisor.tenant_budget = self.tenant_budget
            self._host = host = self._make_host(supervisor)
            site = self._site_of(host, self._operators_of(opened))
            sinks = await stack.enter_async_context(aclosing(Sinks(site, plugins)))
            if worker:
                await stack.enter_async_context(self.timetable.ticking(opened, supervisor.errands, host, self.settings))
            wake_due = partial(wake, host) if worker == "wake" else None
            await stack.enter_async_context(supervisor.running(worker=bool(worker), sinks=sinks.by_name, wake=wake_due))
            stack.callback(asyncio.create_task(keep_gauges(opened, self.registry, self.settings)).cancel)
            service = await self._serve(stack, site, plugins if bridges else find_plugins(()))
            self._starter = Starter(opened, site.gateway)
            yield Running(supervisor, host, site.gateway, service, opened, state)

    def _operators_of(self, store: Store) -> Operators | None:
        if self.operators is None:
            return None
        return Operators(self.operators, lambda name: Operator(store, name, "api"))

    async def _take_store(self, store: Store, shown: str) -> None:
        try:
            await require_whole(store, shown)
            await claim(store, self.store_as, self.registry, shown)
        except Unavailable as error:
            raise SetupError(f"{shown} failed as the app started: {error.__cause__ or error}") from error

    @asynccontextmanager
    async def _only_to_start(self) -> AsyncIterator[Starter]:
        """A copy runs, so that this app can still be started in the usual way."""
        spare = copy(self)
        spare._entered = False
        async with spare.running(worker=False, bridges=False) as running:
            yield Starter(running.store, running.gateway)

    async def _wake(self, key: TaskKey) -> None:
        if self._host:
            await wake(self._host, key)

    def _stopped(self) -> None:
        self._host = self._supervisor = self._opened = self._starter = None
