"""Makes a task of a client's request, and stores it.

`Admitter.create` goes in three stages. It gathers what the task is given: its checked arguments, its files and the
earlier turns of its conversation. The lifecycle makes the first change of those. One commit then stores that change,
and the store refuses it there if the owner is over a quota, or finds the task that the same request made before.
"""

import asyncio
import sys
from collections.abc import Iterable
from dataclasses import dataclass, replace

from durabridge import telemetry
from durabridge.contract import (
    Admission,
    Identity,
    InvalidInput,
    Message,
    State,
    Status,
    Task,
    TaskKey,
    TooMany,
    Unavailable,
    WrongState,
)
from durabridge.engine.budgets.budget import Budget, TenantBudgets, task_cap, tenant_caps
from durabridge.engine.budgets.totals import with_caps
from durabridge.engine.catalogue.definition import Definition
from durabridge.engine.catalogue.registry import Registry
from durabridge.engine.files.parameter import File
from durabridge.engine.files.uploads import take_files
from durabridge.engine.runs.ledger import Preclaimed
from durabridge.engine.schedules.rows import admitting
from durabridge.engine.task import commands, lifecycle
from durabridge.engine.task.conversations import Past, note_arrival, note_past
from durabridge.engine.task.header import UNFINISHED, Change, new_key, new_lease, owner_of, to_commit
from durabridge.engine.task.records import INPUT, Input
from durabridge.engine.transactions import store_for_new_task
from durabridge.engine.workers.runner import Runner
from durabridge.engine.workers.scheduler import Scheduler
from durabridge.settings import Settings
from durabridge.stores import ConversationTaken, GuardRow, Origin, OverQuota, Overtaken, Owner, Quota, Records, Store
from durabridge.stores.transactions import Admitting


@dataclass(slots=True)
class Terms:
    """What the host grants a task. `StoreSupervisor.create` explains them."""

    policy_revision: str
    grants: Iterable[str]
    weight: float
    quota: int | None
    budget: Budget | None
    tenant_budget: TenantBudgets

    def __post_init__(self) -> None:
        if not (isinstance(self.weight, int | float) and 0.001 <= self.weight <= 1000):
            raise ValueError(f"weight is a number from 0.001 to 1000, not {self.weight!r}.")
        if not (self.quota is None or (type(self.quota) is int and self.quota >= 0)):
            raise ValueError(f"quota is a number of tasks, not {self.quota!r}.")
        if isinstance(self.grants, str):
            raise TypeError(f"grants is a list of strings. Pass [{self.grants!r}].")


@dataclass(slots=True)
class _Given:
    """What a task starts with. `message` is for its public history."""

    input: Input
    message: Message | None
    records: Records
    past: Past


class Admitter:
    """It has a `scheduler` while this process has a worker that runs tasks."""

    def __init__(self, store: Store, registry: Registry, settings: Settings, runner: Runner) -> None:
        self.scheduler: Scheduler | None = None
        self._store = store
        self._registry = registry
        self._settings = settings
        self._runner = runner

    async def create(self, identity: Identity, request: Admission, terms: Terms) -> TaskKey:
        definition = self._registry.latest.get(request.name)
        if definition is None:
            raise InvalidInput(f"There is no task named {request.name!r}.")
        store, owner = store_for_new_task(self._store), owner_of(identity)
        own_cap = task_cap(terms.budget) or definition.cap
        shared_caps = tenant_caps(terms.tenant_budget, owner.tenant)
        own_key = new_key(owner)
        given = await self._gather(store, definition, owner, own_key, request)

        now = self._store.now()
        task = Task(
            key=own_key,
            owner=Identity(identity.tenant_id, identity.actor_id, identity.scopes),
            manifest=definition.manifest,
            conversation_id=request.conversation_id or new_key(owner),
            status=Status(State.QUEUED),
            revision=0,
            created_at=given.past.date_of_next_turn(now),
            updated_at=now,
            policy_revision=terms.policy_revision,
            grants=tuple(terms.grants),
            weight=terms.weight,
            tick=request.tick,
            turn_id=(request.turn_id or new_key(owner)) if definition.spec.conversational else "",
            title=await definition.title.soon(given.input, given.records) if definition.title else "",
        )
        if given.message is not request.message:
            request = replace(request, message=given.message)
        change = lifecycle.admit(task, request, definition.timeout, given.records, self._settings.max_events)
        change = with_caps(change, own_cap, shared_caps)

        key = await self._store_or_refuse(store, change, request, given, terms.quota)
        if key != own_key:
            await _require_same_content(store, key, request)
        return key

    async def _gather(
        self, store: Admitting, definition: Definition, owner: Owner, key: TaskKey, request: Admission
    ) -> _Given:
        file_ids: list[str] = []

        def note_file(id: str) -> File:
            file_ids.append(id)
            return File(id)

        # This also checks them, since the host may have changed them.
        arguments, pinned = await definition.admit(request.arguments, note_file)
        message, files, links = await take_files(self._store, owner, key, request.message, file_ids)
        if definition.spec.conversational:
            past = await note_arrival(store, owner, request.conversation_id, self._settings.max_unfinished_turns)
        else:
            past = await note_past(store, owner, request.conversation_id, self._settings.max_history_turns)
        input = Input(
            arguments=arguments,
            fingerprint=request.fingerprint,
            pinned=pinned,
            earlier=past.earlier,
            ended_before=past.ended_before,
            accepts=request.message.accepts if request.message else (),
            files={id: replace(part, data=None) for id, part in files.items()},
            trace=telemetry.traceparent(),
        )
        secrets, message = await definition.mask(input, message)
        return _Given(input, message, {**links, ("about", INPUT): input.encode(), **secrets}, past)

    async def _store_or_refuse(
        self, store: Admitting, change: Change, request: Admission, given: _Given, quota: int | None
    ) -> TaskKey:
        settings, task = self._settings, change.header.task
        origin = Origin("task", owner_of(task.owner), task.conversation_id, request.idempotency_key)
        most = 0 if given.past.is_full else min(settings.max_unfinished_tasks, sys.maxsize if quota is None else quota)
        guard = await admitting(self._store, origin.owner, request.tick) if request.tick else None
        if request.tick and not guard:
            raise WrongState("Another worker has dealt with this tick.")  # and its task may be gone already
        try:
            with self._runner.outages.noted():  # a server with no worker has nothing else that would log it
                return await self._commit(store, change, given.input, origin, Quota(most, UNFINISHED), guard)
        except Overtaken:
            raise Unavailable("The schedule changed while its tick was being admitted.") from None
        except OverQuota:  # which a request that is only repeated never is
            if given.past.is_full:
                raise TooMany(settings.over("max_unfinished_turns", "The number of unfinished turns")) from None
            if most == quota:
                raise TooMany(f"You may have {quota:,} unfinished tasks. Try again when one has ended.") from None
            raise TooMany(settings.over("max_unfinished_tasks", "The number of unfinished tasks")) from None
        except ConversationTaken:
            raise InvalidInput("This conversation id cannot be used. Leave it out to begin a new one.") from None

    async def _commit(
        self, store: Admitting, change: Change, input: Input, origin: Origin, quota: Quota, guard: GuardRow | None
    ) -> TaskKey:
        """If this process's worker has room, the task is its own from the first commit."""
        if store is not self._store:  # it is in the user's transaction, and must not run before that commits
            return await store.create(to_commit(change, before=None), origin, quota)
        scheduler = self.scheduler if self.scheduler and self.scheduler.has_room_for(change.header.task) else None
        if scheduler:
            change = lifecycle.claim_at_once(change, commands.Claim(new_lease(), self._runner.clock.lease_seconds()))
        commit = to_commit(change, before=None)
        commit.guard = guard
        if not scheduler:
            return await self._store.create(commit, origin, quota)
        creating = asyncio.ensure_future(self._store.create(commit, origin, quota))
        scheduler.adopt(Preclaimed(change.header, input, creating))
        return await asyncio.shield(creating)


async def _require_same_content(store: Admitting, key: TaskKey, request: Admission) -> None:
    """Of a request whose idempotency key has made this task before."""
    first = await store.records(key, "about", INPUT)
    if not first:  # retention removed it just now
        raise Unavailable
    if Input.model_validate_json(first[INPUT]).fingerprint != request.fingerprint:
        raise InvalidInput(f"The id {request.idempotency_key!r} was already used for other content.")
