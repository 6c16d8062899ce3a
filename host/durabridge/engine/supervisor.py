"""The `Supervisor` over a `Store`."""

import asyncio
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import AbstractContextManager, asynccontextmanager
from copy import deepcopy
from dataclasses import replace
from typing import Any

from durabridge.contract import (
    Admission,
    Answer,
    AskedApproval,
    Content,
    Event,
    FilePart,
    Identity,
    Message,
    NotFound,
    Page,
    PeriodUsage,
    Query,
    Subscription,
    Task,
    TaskKey,
    TaskSpec,
    WrongState,
)
from durabridge.contract.content import in_pieces
from durabridge.engine.admitting import Admitter, Terms
from durabridge.engine.approvals.history import read_asked
from durabridge.engine.budgets.amounts import Amounts
from durabridge.engine.budgets.budget import Budget, TenantBudget, TenantBudgets
from durabridge.engine.budgets.reports import tenant_usage, usage_with_children
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.ctx.actions import Done
from durabridge.engine.errors import ActionFailed
from durabridge.engine.family.handler import FamilyHandler
from durabridge.engine.family.records import read_children
from durabridge.engine.files.blobs import Blobs
from durabridge.engine.files.uploads import save_upload
from durabridge.engine.inheritance.records import retry_key
from durabridge.engine.operating import interventions
from durabridge.engine.task import commands
from durabridge.engine.task.applying import apply
from durabridge.engine.task.following import StoreFollower
from durabridge.engine.task.header import (
    Header,
    owner_of,
    read_header,
    require_header,
)
from durabridge.engine.task.mail import signal_name
from durabridge.engine.task.reads import read_task, to_task
from durabridge.engine.task.records import read_all_calls, read_problem
from durabridge.engine.task.snapshots import EVERY, read_content
from durabridge.engine.turns.line import TurnHandler
from durabridge.engine.upkeep.errands import ErrandHandler, Errands, Wake
from durabridge.engine.upkeep.outbox import Outbox
from durabridge.engine.upkeep.retention import keep_sweeping
from durabridge.engine.values import is_same_signal, signal_text
from durabridge.engine.workers.runner import Runner
from durabridge.engine.workers.waker import Waker
from durabridge.engine.workers.worker import Worker
from durabridge.gateway.checking import by_size, to_text
from durabridge.gateway.courier import Deliver
from durabridge.settings import Settings
from durabridge.stores import Kind, Store


class StoreSupervisor:
    """Beyond the contract, the methods from `wake` on are for the server's own code."""

    def __init__(self, store: Store, registry: Registry, settings: Settings, state: Any = None) -> None:
        self.store = store
        self._registry = registry
        self._settings = settings
        self.runner = Runner(store, registry, settings, state)
        self.runner.limiters.wake = self.wake
        self.outbox = Outbox(store, settings)
        handlers: dict[Kind, ErrandHandler] = {
            "delivery": self.outbox,
            "family": FamilyHandler(store, settings, self.wake),
            "usage": self.runner.accounts,
            "limit": self.runner.limiters,
            "turn": TurnHandler(store, settings, self.wake),
        }
        self.errands = Errands(store, settings, self.runner.clock, handlers)
        self.tenant_budget: TenantBudgets = None
        self._blobs = Blobs(store)
        self._admitter = Admitter(store, registry, settings, self.runner)

    @asynccontextmanager
    async def running(
        self,
        *,
        worker: bool,
        sinks: Mapping[str, Deliver] | None = None,
        wake: Wake | None = None,
    ) -> AsyncIterator[None]:
        """On leaving, all that runs here is handed back.

        A worker delivers events to the `sinks` that it has. Given `wake`, it calls that in place of running.
        """
        self.outbox.sinks = sinks or {}
        chores = []
        if worker:
            self._registry.require((*self._settings.only_tasks, *self._settings.except_tasks))
            waker = Waker(self.store, self._settings, wake) if wake else None
            own = Worker(self.store, self._registry, self.runner, self.errands, self._settings, waker)
            self._admitter.scheduler = own.scheduler
            chores = [asyncio.create_task(own.work()), asyncio.create_task(keep_sweeping(self.store))]
        try:
            yield
        finally:
            self._admitter.scheduler = None
            for chore in chores:
                chore.cancel()
            if chores:
                await asyncio.wait(chores)
            await asyncio.gather(self.runner.close(), self.errands.close())

    def catalogue(self) -> Sequence[TaskSpec]:
        return [definition.spec for definition in self._registry.latest.values() if not definition.is_hidden]

    async def create(
        self,
        identity: Identity,
        request: Admission,
        *,
        policy_revision: str = "",
        grants: Iterable[str] = (),
        weight: float = 1,
        quota: int | None = None,
        budget: Budget | None = None,
        tenant_budget: TenantBudget | None = None,
    ) -> TaskKey:
        """`weight` is the task's claim on busy workers. It is refused if its owner has `quota` unfinished tasks.

        `budget` and `tenant_budget` take the place of those that the app has set.
        """
        shared = self.tenant_budget if tenant_budget is None else tenant_budget
        terms = Terms(policy_revision, grants, weight, quota, budget, shared)
        return await self._admitter.create(identity, request, terms)

    async def get(self, key: TaskKey) -> Task | None:
        with self.runner.outages.noted():
            return await read_task(self.store, key)

    async def content(self, task: Task) -> Content:
        content = await read_content(self.store, task.key, task.revision)
        is_empty = not (content.messages or content.artifacts)
        if task.revision >= EVERY or (is_empty and task.status.state.is_terminal):
            # A task that was removed meanwhile must not pass for one with less in it.
            await require_header(self.store, task.key)
        return content

    async def file(self, key: TaskKey, id: str) -> bytes | None:
        return await self._blobs.read(key, id)

    def file_pieces(self, key: TaskKey, id: str) -> AsyncGenerator[bytes]:
        return self._blobs.pieces(key, id)

    async def upload(self, owner: Identity, file: FilePart) -> str:
        return await self.upload_pieces(owner, file.filename, file.media_type, in_pieces(file.data or b""))

    async def upload_pieces(self, owner: Identity, filename: str, media_type: str, pieces: AsyncIterable[bytes]) -> str:
        return await save_upload(self.store, owner_of(owner), filename, media_type, pieces)

    async def list(self, owner: Identity, query: Query) -> Page[Task]:
        rows, total = await self.store.list(owner_of(owner), replace(query, limit=query.limit + 1))
        tasks = tuple(to_task(row) for row in rows[: query.limit])
        return Page(tasks, (tasks[-1].updated_at, tasks[-1].key) if len(rows) > query.limit else None, total)

    async def events(self, key: TaskKey, after: int, *, wait: float = 0) -> Sequence[Event]:
        with self.follower(key) as follower:
            return await follower.events(after, wait)

    def follower(self, key: TaskKey) -> AbstractContextManager[StoreFollower]:
        return self.runner.followers.add(key)

    async def answer(self, key: TaskKey, answers: Mapping[str, Answer], message: Message | None) -> bool:
        mail = {id: {"value": it.value, "declined": it.declined, "by": it.by} for id, it in answers.items()}
        encoded = await by_size(mail, lambda: {id: to_text(it).encode() for id, it in mail.items()})
        return (await apply(self.store, key, commands.Answers(encoded, message))).changed

    async def cancel(self, key: TaskKey) -> None:
        await apply(self.store, key, commands.Cancel())

    async def subscriptions(self, key: TaskKey) -> Sequence[Subscription]:
        return [deepcopy(it.subscription) for it in (await require_header(self.store, key)).subscribed]

    async def subscribe(self, key: TaskKey, id: str, subscription: Subscription | None) -> None:
        await apply(self.store, key, commands.Subscribe(id, subscription, self._settings.max_subscriptions))

    async def children(self, key: TaskKey) -> Sequence[TaskKey]:
        keys = set(await read_children(self.store, key))
        if (await require_header(self.store, key)).retry_of:  # it has no order for a child that it has kept
            calls = await read_all_calls(self.store, key)
            keys.update(call.child for call in calls.values() if call.child)
        return sorted(keys)

    async def usage(self, key: TaskKey) -> Amounts:
        return await usage_with_children(self.store, await require_header(self.store, key))

    async def tenant_usage(self, tenant: str) -> Sequence[PeriodUsage]:
        return await tenant_usage(self.store, tenant)

    async def approvals(self, key: TaskKey) -> Sequence[AskedApproval]:
        return await read_asked(self.store, key)

    async def check_ready(self) -> None:
        await self.store.admin.check_ready()

    async def wake(self, key: TaskKey) -> None:
        """Start the task here if there is room, and otherwise tell another worker."""
        scheduler = self._admitter.scheduler
        if not (scheduler and scheduler.offer(key)):
            await self.store.hints.wake(key)

    async def run(self, key: TaskKey) -> bool:
        """Claim the task if it is due, and run it until it waits or ends. False if it was not to be had."""
        return await asyncio.shield(self.runner.start(key)) is not None

    async def send(self, key: TaskKey, name: str, value: Any) -> None:
        """Store a signal for `ctx.receive`. The same value may be sent again; another is refused."""
        data = (await signal_text(value, self._settings.max_input_steps)).encode()
        address = signal_name(name)

        async def unless_sent(header: Header) -> commands.Signal | None:
            sent = await self.store.records(key, "mail", address)
            if sent and not is_same_signal(sent[address].decode(), data.decode()):
                raise WrongState(f"The signal {name!r} was already sent with another value.")
            return None if sent else commands.Signal(name, data)

        try:
            await apply(self.store, key, unless_sent)
        except (WrongState, NotFound):
            heir = await read_header(self.store, retry_key(key))
            if not (heir and heir.retry_of == key):
                raise
            await self.send(heir.task.key, name, value)  # whoever sends it may know only the first task
            await self.wake(heir.task.key)

    async def resume(self, key: TaskKey, *, by: str = "the app") -> None:
        """Let a blocked task run again, once its code is put right."""
        await interventions.resume(self.store, key, by=by)

    async def resolve(self, key: TaskKey, action: str, outcome: Done | ActionFailed, *, by: str) -> None:
        """Say what became of an action whose outcome is unknown, or that `undo:<action>` was done by hand."""
        await interventions.resolve(self.store, key, action, outcome, by=by)

    async def problem(self, key: TaskKey) -> str | None:
        """Why the task was last blocked, or failed with an internal error. Not for clients."""
        return await read_problem(self.store, key)
