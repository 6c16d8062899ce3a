"""The `Supervisor` over a `Store`."""

import asyncio
import sys
from collections.abc import (
    AsyncGenerator,
    AsyncIterable,
    AsyncIterator,
    Awaitable,
    Callable,
    Iterable,
    Mapping,
    Sequence,
)
from contextlib import asynccontextmanager
from contextvars import Context as Variables
from copy import deepcopy
from dataclasses import replace
from typing import Any, Final

from durabridge import telemetry
from durabridge.contract import (
    Admission,
    Answer,
    Content,
    Event,
    FilePart,
    Identity,
    InvalidInput,
    Message,
    NotFound,
    Page,
    PeriodUsage,
    Query,
    State,
    Status,
    Subscription,
    Task,
    TaskKey,
    TaskSpec,
    TooMany,
    Unavailable,
    WrongState,
)
from durabridge.contract.content import in_pieces
from durabridge.engine.budgets.amounts import Amounts
from durabridge.engine.budgets.budget import Budget, TenantBudget, TenantBudgets, task_cap, tenant_caps
from durabridge.engine.budgets.reports import tenant_usage, usage_with_children
from durabridge.engine.budgets.totals import with_caps
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.ctx.actions import Done
from durabridge.engine.errors import ActionFailed
from durabridge.engine.family.attendant import Family
from durabridge.engine.files.blobs import Blobs
from durabridge.engine.files.parameter import File
from durabridge.engine.files.uploads import save_upload, take_files
from durabridge.engine.inheritance.records import retry_key
from durabridge.engine.operating import interventions
from durabridge.engine.runs.ledger import Newborn
from durabridge.engine.schedules.rows import admitting
from durabridge.engine.task import commands, lifecycle
from durabridge.engine.task.applying import apply
from durabridge.engine.task.conversations import note_arrival, note_past
from durabridge.engine.task.events import read_batch
from durabridge.engine.task.header import (
    UNFINISHED,
    Change,
    Header,
    new_key,
    new_lease,
    owner_of,
    read_header,
    require_header,
    to_commit,
)
from durabridge.engine.task.mail import signal_name
from durabridge.engine.task.reads import read_task, to_task
from durabridge.engine.task.records import INPUT, Input, read_problem
from durabridge.engine.task.snapshots import EVERY, read_content
from durabridge.engine.transactions import store_for_new_task
from durabridge.engine.turns.line import Usher
from durabridge.engine.upkeep.errands import Errands
from durabridge.engine.upkeep.outbox import Outbox
from durabridge.engine.upkeep.retention import keep_sweeping
from durabridge.engine.values import is_same_signal, signal_text
from durabridge.engine.workers.runner import Runner
from durabridge.engine.workers.scheduler import Scheduler
from durabridge.engine.workers.waker import Waker
from durabridge.engine.workers.worker import Worker
from durabridge.gateway.checking import by_size, to_text
from durabridge.gateway.courier import Deliver
from durabridge.settings import Settings
from durabridge.stores import ConversationTaken, Guard, Origin, OverQuota, Overtaken, Quota, Store
from durabridge.stores.transactions import Admitting

EVENT_BATCH: Final = 256


class StoreSupervisor:
    """Beyond the contract, the methods from `wake` on are for the server's own code."""

    def __init__(self, store: Store, registry: Registry, settings: Settings, state: Any = None) -> None:
        self._store = store
        self._registry = registry
        self._settings = settings
        self._runner = Runner(store, registry, settings, state)
        self._outbox = Outbox(store, settings)
        self.errands = Errands(
            store,
            settings,
            self._runner.clock,
            {"delivery": self._outbox, "family": Family(store, settings, self.wake)},
        )
        self.errands.attendants["usage"] = self._runner.books
        self.tenant_budget: TenantBudgets = None
        self.errands.attendants["limit"] = self._runner.desks
        self.errands.attendants["turn"] = Usher(store, settings, self.wake)
        self._runner.desks.wake = self.wake
        self._blobs = Blobs(store)
        self._scheduler: Scheduler | None = None

    @asynccontextmanager
    async def running(
        self,
        *,
        worker: bool,
        sinks: Mapping[str, Deliver] | None = None,
        wake: Callable[[TaskKey], Awaitable[object]] | None = None,
    ) -> AsyncIterator[None]:
        """On leaving, all that runs here is handed back.

        A worker delivers events to the `sinks` that it has. Given `wake`, it calls that in place of running.
        """
        self._outbox.sinks = sinks or {}
        chores = []
        if worker:
            self._registry.require((*self._settings.only_tasks, *self._settings.except_tasks))
            waker = Waker(self._store, self._settings, wake) if wake else None
            own = Worker(self._store, self._registry, self._runner, self.errands, self._settings, waker)
            self._scheduler = own.scheduler
            chores = [asyncio.create_task(own.work()), asyncio.create_task(keep_sweeping(self._store))]
        try:
            yield
        finally:
            self._scheduler = None
            for chore in chores:
                chore.cancel()
            if chores:
                await asyncio.wait(chores)
            await asyncio.gather(self._runner.close(), self.errands.close())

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
        if not (isinstance(weight, int | float) and 0.001 <= weight <= 1000):
            raise ValueError(f"weight is a number from 0.001 to 1000, not {weight!r}.")
        if not (quota is None or (type(quota) is int and quota >= 0)):
            raise ValueError(f"quota is a number of tasks, not {quota!r}.")
        definition = self._registry.latest.get(request.name)
        if definition is None:
            raise InvalidInput(f"There is no task named {request.name!r}.")
        if isinstance(grants, str):
            raise TypeError(f"grants is a list of strings. Pass [{grants!r}].")
        store = store_for_new_task(self._store)
        owner = owner_of(identity)
        own_cap = task_cap(budget) or definition.cap
        shared_caps = tenant_caps(self.tenant_budget if tenant_budget is None else tenant_budget, owner.tenant)
        file_ids: list[str] = []

        def note_file(id: str) -> File:
            file_ids.append(id)
            return File(id)

        # This also checks them, since the host may have changed them.
        arguments, pinned = await definition.admit(request.arguments, note_file)
        own_key = new_key(owner)
        message, files, links = await take_files(self._store, owner, own_key, request.message, file_ids)
        if definition.spec.conversational:
            turn_id = request.turn_id or new_key(owner)
            past = await note_arrival(store, owner, request.conversation_id, self._settings.max_unfinished_turns)
        else:
            turn_id = ""
            past = await note_past(store, owner, request.conversation_id, self._settings.max_history_turns)
        stored = Input(
            arguments=arguments,
            fingerprint=request.fingerprint,
            pinned=pinned,
            earlier=past.earlier,
            ended_before=past.ended_before,
            accepts=request.message.accepts if request.message else (),
            files={id: replace(part, data=None) for id, part in files.items()},
            trace=telemetry.traceparent(),
        )
        secrets, message = await definition.mask(stored, message)
        records = {**links, ("about", INPUT): stored.encode(), **secrets}
        request = replace(request, message=message)
        now = self._store.now()
        task = Task(
            key=own_key,
            owner=Identity(identity.tenant_id, identity.actor_id, identity.scopes),
            manifest=definition.manifest,
            conversation_id=request.conversation_id or new_key(owner),
            status=Status(State.QUEUED),
            revision=0,
            created_at=past.date_of_next_turn(now),
            updated_at=now,
            policy_revision=policy_revision,
            grants=tuple(grants),
            weight=weight,
            tick=request.tick,
            turn_id=turn_id,
        )
        change = lifecycle.admit(task, request, definition.timeout, records, self._settings.max_events)
        change = with_caps(change, own_cap, shared_caps)
        origin = Origin("task", owner, task.conversation_id, request.idempotency_key)
        most = 0 if past.is_full else min(self._settings.max_unfinished_tasks, sys.maxsize if quota is None else quota)
        guard = await admitting(self._store, owner, request.tick) if request.tick else None
        if request.tick and not guard:
            raise WrongState("Another worker has dealt with this tick.")  # and its task may be gone already
        try:
            with self._runner.outages.noted():  # a server with no worker has nothing else that would log it
                key = await self._store_new(store, change, stored, origin, Quota(most, UNFINISHED), guard)
        except Overtaken:
            raise Unavailable("The schedule changed while its tick was being admitted.") from None
        except OverQuota:  # which a request that is only repeated never is
            if past.is_full:
                raise TooMany(self._settings.over("max_unfinished_turns", "The number of unfinished turns")) from None
            if most == quota:
                raise TooMany(f"You may have {quota:,} unfinished tasks. Try again when one has ended.") from None
            raise TooMany(self._settings.over("max_unfinished_tasks", "The number of unfinished tasks")) from None
        except ConversationTaken:
            raise InvalidInput("This conversation id cannot be used. Leave it out to begin a new one.") from None
        if key != task.key:
            if not (first := await store.records(key, "about", INPUT)):  # retention removed it just now
                raise Unavailable
            if Input.model_validate_json(first[INPUT]).fingerprint != request.fingerprint:
                raise InvalidInput(f"The id {request.idempotency_key!r} was already used for other content.")
        return key

    async def get(self, key: TaskKey) -> Task | None:
        with self._runner.outages.noted():
            return await read_task(self._store, key)

    async def content(self, task: Task) -> Content:
        content = await read_content(self._store, task.key, task.revision)
        is_empty = not (content.messages or content.artifacts)
        if task.revision >= EVERY or (is_empty and task.status.state.is_terminal):
            # A task that was removed meanwhile must not pass for one with less in it.
            await require_header(self._store, task.key)
        return content

    async def file(self, key: TaskKey, id: str) -> bytes | None:
        return await self._blobs.read(key, id)

    def file_pieces(self, key: TaskKey, id: str) -> AsyncGenerator[bytes]:
        return self._blobs.pieces(key, id)

    async def upload(self, owner: Identity, file: FilePart) -> str:
        return await self.upload_pieces(owner, file.filename, file.media_type, in_pieces(file.data or b""))

    async def upload_pieces(self, owner: Identity, filename: str, media_type: str, pieces: AsyncIterable[bytes]) -> str:
        return await save_upload(self._store, owner_of(owner), filename, media_type, pieces)

    async def list(self, owner: Identity, query: Query) -> Page[Task]:
        rows, total = await self._store.list(owner_of(owner), replace(query, limit=query.limit + 1))
        tasks = tuple(to_task(row) for row in rows[: query.limit])
        return Page(tasks, (tasks[-1].updated_at, tasks[-1].key) if len(rows) > query.limit else None, total)

    async def events(self, key: TaskKey, after: int, *, wait: float = 0) -> Sequence[Event]:
        changed, loop = asyncio.Event(), asyncio.get_running_loop()
        deadline = loop.time() + wait

        def look(version: int) -> None:
            """A step's commit has no event. Where the task runs here, that is known without a read."""
            run = self._runner.runs.get(key)
            header = run and run.ledger.header
            if not header or header.version < version or header.task.revision > after:
                changed.set()

        def hint(version: int) -> None:
            loop.call_soon(look, version, context=Variables())  # by when the run knows of its own commit

        with self._store.hints.watch(key, hint):
            while not (batch := await read_batch(self._store, key, after, EVENT_BATCH)) and wait:
                try:
                    async with asyncio.timeout_at(deadline):
                        await changed.wait()
                except TimeoutError:
                    break
                changed.clear()
        return batch

    async def answer(self, key: TaskKey, answers: Mapping[str, Answer], message: Message | None) -> bool:
        mail = {id: {"value": it.value, "declined": it.declined, "by": it.by} for id, it in answers.items()}
        encoded = await by_size(mail, lambda: {id: to_text(it).encode() for id, it in mail.items()})
        return (await apply(self._store, key, commands.Answers(encoded, message))).changed

    async def cancel(self, key: TaskKey) -> None:
        await apply(self._store, key, commands.Cancel())

    async def subscriptions(self, key: TaskKey) -> Sequence[Subscription]:
        return [deepcopy(it.subscription) for it in (await require_header(self._store, key)).subscribed]

    async def subscribe(self, key: TaskKey, id: str, subscription: Subscription | None) -> None:
        await apply(self._store, key, commands.Subscribe(id, subscription, self._settings.max_subscriptions))

    async def usage(self, key: TaskKey) -> Amounts:
        return await usage_with_children(self._store, await require_header(self._store, key))

    async def tenant_usage(self, tenant: str) -> Sequence[PeriodUsage]:
        return await tenant_usage(self._store, tenant)

    async def check_ready(self) -> None:
        await self._store.admin.check_ready()

    async def wake(self, key: TaskKey) -> None:
        """Start the task here if there is room, and otherwise tell another worker."""
        if not (self._scheduler and self._scheduler.offer(key)):
            await self._store.hints.wake(key)

    async def run(self, key: TaskKey) -> bool:
        """Claim the task if it is due, and run it until it waits or ends. False if it was not to be had."""
        return await asyncio.shield(self._runner.start(key)) is not None

    async def send(self, key: TaskKey, name: str, value: Any) -> None:
        """Store a signal for `ctx.receive`. The same value may be sent again; another is refused."""
        data = (await signal_text(value, self._settings.max_input_steps)).encode()
        address = signal_name(name)

        async def unless_sent(header: Header) -> commands.Signal | None:
            sent = await self._store.records(key, "mail", address)
            if sent and not is_same_signal(sent[address].decode(), data.decode()):
                raise WrongState(f"The signal {name!r} was already sent with another value.")
            return None if sent else commands.Signal(name, data)

        try:
            await apply(self._store, key, unless_sent)
        except (WrongState, NotFound):
            heir = await read_header(self._store, retry_key(key))
            if not (heir and heir.retry_of == key):
                raise
            await self.send(heir.task.key, name, value)  # whoever sends it may know only the first task
            await self.wake(heir.task.key)

    async def resume(self, key: TaskKey, *, by: str = "the app") -> None:
        """Let a blocked task run again, once its code is put right."""
        await interventions.resume(self._store, key, by=by)

    async def resolve(self, key: TaskKey, action: str, outcome: Done | ActionFailed, *, by: str) -> None:
        """Say what became of an action whose outcome is unknown, or that `undo:<action>` was done by hand."""
        await interventions.resolve(self._store, key, action, outcome, by=by)

    async def problem(self, key: TaskKey) -> str | None:
        """Why the task was last blocked, or failed with an internal error. Not for clients."""
        return await read_problem(self._store, key)

    async def _store_new(
        self, store: Admitting, change: Change, input: Input, origin: Origin, quota: Quota, guard: Guard | None
    ) -> TaskKey:
        """If this process's worker has room, the task is its own from the first commit."""
        if store is not self._store:  # it is in the user's transaction, and must not run before that commits
            return await store.create(to_commit(change, before=None), origin, quota)
        scheduler = self._scheduler if self._scheduler and self._scheduler.has_room_for(change.header.task) else None
        if scheduler:
            change = lifecycle.claim_at_once(change, commands.Claim(new_lease(), self._runner.clock.lease_seconds()))
        commit = replace(to_commit(change, before=None), guard=guard)
        if not scheduler:
            return await self._store.create(commit, origin, quota)
        creating = asyncio.ensure_future(self._store.create(commit, origin, quota))
        scheduler.adopt(Newborn(change.header, input, creating))
        return await asyncio.shield(creating)
