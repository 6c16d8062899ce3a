"""Runs an ended task again, as a new one. It needs none of the task's code. `inheritance/` says what is kept."""

import re
from dataclasses import dataclass, replace
from typing import Final, get_args

from durabridge.contract import Admission, InvalidInput, NotFound, State, Status, TaskKey, WrongState
from durabridge.engine.budgets.totals import caps_of, with_caps
from durabridge.engine.catalogue.secret_arguments import SECRETS
from durabridge.engine.inheritance.estates import read_estate
from durabridge.engine.inheritance.heirs import inherit, lent
from durabridge.engine.inheritance.records import ChangedChildren, Choices, Estate, retry_key
from durabridge.engine.operating import interventions, survey
from durabridge.engine.task import lifecycle
from durabridge.engine.task.conversations import note_past
from durabridge.engine.task.header import Change, Header, owner_of, read_header, require_header, to_commit
from durabridge.engine.task.records import INPUT, Input, role_of
from durabridge.engine.task.snapshots import read_content
from durabridge.engine.turns.records import BEGINNING
from durabridge.stores import Origin, Records, Store

RETRIABLE: Final = (State.FAILED, State.REJECTED, State.CANCELED)
_USUAL: Final = Choices()


@dataclass(frozen=True, slots=True)
class Retried:
    """`retry` is the id of the new task. If it `is_new`, the rest says what it inherits.

    It goes on from the call `goes_on_from`, or with None from the end. The `undone` actions are dispatched again.
    If it is not new, `queued_for` is the version that it waits for a worker to have.
    """

    id: TaskKey
    retry: TaskKey
    is_new: bool
    kept: int = 0
    goes_on_from: str | None = None
    undone: tuple[str, ...] = ()
    kept_failures: int = 0
    queued_for: str | None = None


async def retry(
    store: Store, key: TaskKey, *, by: str, version: str | None = None, choices: Choices = _USUAL, is_dry: bool = False
) -> Retried:
    """Start the retry, on the old task's version unless `version` names another. Asking again gives the same task."""
    if version is not None and not re.fullmatch(r"[A-Za-z0-9_.+-]{1,64}", version):
        raise InvalidInput(f"A version looks like 2 or 2.1, not {version!r}.")
    if choices.changed_children not in get_args(ChangedChildren):
        raise InvalidInput(f"For changed children, choose block, keep or start, not {choices.changed_children!r}.")
    old = await require_header(store, key)
    _require_retriable(old)
    retried = Retried(key, retry_key(key), is_new=False)
    if new := await read_header(store, retried.retry):
        if new.task.status.state == State.QUEUED:
            retried = replace(retried, queued_for=new.task.manifest.version)
    else:
        if old.retried_as:
            raise WrongState(f"It was retried as {old.retried_as}, which was removed. Another could repeat that one.")
        estate = (await read_estate(store, key, choices.keep_failures)).under(choices.changed_children)
        if not choices.keep_done:
            _require_no_reactions(estate)
        kept = {name for name, call in estate.calls.items() if call.turn and not role_of(name)}
        kept |= {*estate.spares.actions, *(name for name, it in estate.spares.children.items() if it.has_completed)}
        retried = Retried(key, retried.retry, True, len(kept), estate.cut_at, estate.undone, estate.kept_failures)
        if not is_dry:
            await _create(store, old, estate, version)
    if not is_dry:
        await _link(store, key, by)
    return retried


async def find_to_retry(
    store: Store, wanted: survey.Filter, since: float | None, until: float
) -> tuple[list[TaskKey], int]:
    """Find the matching root tasks that have not been retried, oldest first. `since` and `until` are ages in seconds.

    Also return the number of children that match although their roots do not.
    """
    now = store.now()
    matching = survey.changed_between(store, wanted, 0 if since is None else now - since, now - until)
    roots: dict[TaskKey, float] = {}
    root_of: dict[TaskKey, TaskKey] = {}
    async for header in matching:
        task = header.task
        root_of[task.key] = task.lineage[0] if task.lineage else task.key
        if not (task.lineage or header.retried_as):
            roots[task.key] = task.created_at
    oldest_first = sorted(roots, key=lambda key: (roots[key], key))
    return oldest_first, sum(root not in root_of for root in root_of.values())


def _require_retriable(header: Header) -> None:
    task = header.task
    if task.lineage:
        raise WrongState(f"It is a child task. Retry the task at its root: durabridge tasks retry {task.lineage[0]}")
    if task.status.state not in RETRIABLE:
        raise WrongState(f"The task is {task.status.state}. Only a failed, rejected or canceled one can be retried.")


def _require_no_reactions(estate: Estate) -> None:
    if names := estate.reactions:
        more = f" and {len(names) - 5:,} more" if len(names) > 5 else ""
        raise WrongState(
            f"After a failure or the stop, it did {', '.join(map(repr, names[:5]))}{more}. If that took back earlier "
            "work, a retry would go on as if the work still stood, so start a new task. If it stood in for a step that "
            "failed, pass --keep-failures, so that this step stays failed. If neither, pass --keep-done. "
            "In code these are keep_failures=True and keep_done=True."
        )


async def _create(store: Store, old: Header, estate: Estate, version: str | None) -> None:
    owner, key = owner_of(old.task.owner), retry_key(old.task.key)
    about = await store.records(old.task.key, "about")
    if INPUT not in about:  # retention removed it just now
        raise NotFound
    input = Input.model_validate_json(about[INPUT])
    message = next(iter((await read_content(store, old.task.key, 1)).messages), None)
    records: Records = {
        **{("about", name): about[name] for name in (INPUT, SECRETS, BEGINNING) if name in about},
        **await lent(store, old.task.key, (*input.files.values(), *(message.parts if message else ())), key),
    }
    past = await note_past(store, owner, old.task.conversation_id, limit=1)
    now = store.now()
    task = replace(
        old.task,
        key=key,
        manifest=replace(old.task.manifest, version=version or old.task.manifest.version),
        status=Status(State.QUEUED),
        revision=0,
        created_at=past.date_of_next_turn(now),
        updated_at=now,
        first_event=1,
        usage={},
    )
    change = lifecycle.admit(
        task, Admission(task.manifest.name, {}, message), _time_limit(old), records, old.max_events
    )
    own_cap = next((cap for cap in caps_of(old) if cap.holder), None)
    change = with_caps(change, own_cap, tuple(cap for cap in caps_of(old) if not cap.holder))
    change = await inherit(store, change, estate)
    await require_header(store, old.task.key)  # if it was removed meanwhile, the reads above may be incomplete
    await store.create(to_commit(change, before=None), Origin("task", owner, task.conversation_id))


def _time_limit(old: Header) -> float | None:
    """Format 1 has only the deadline, and not even that once a task has begun to undo its actions."""
    return old.time_limit or (old.deadline and old.deadline - old.task.created_at)


async def _link(store: Store, key: TaskKey, by: str) -> None:
    """Point the old task to its retry. This comes last, so that asking again completes a retry after a crash."""
    while not (header := await require_header(store, key)).retried_as:
        linked = replace(header, version=header.version + 1, retried_as=retry_key(key))
        records = await interventions.note(store, header, "retry", by)
        await store.commit(to_commit(Change(linked, records=records), header))
