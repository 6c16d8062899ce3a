"""Reads what an ended task leaves to its retry, with what its children leave to theirs."""

import math
from collections.abc import Collection, Mapping
from contextlib import suppress

from durabridge.contract import NotFound, Status, TaskKey, WrongState
from durabridge.engine.approvals.history import PastApproval, read_history
from durabridge.engine.family.records import ChildOrder, ending_name, ending_of, ordered_in
from durabridge.engine.inheritance.causes import CAUSE, Cause
from durabridge.engine.inheritance.cutting import Cut, answer_for
from durabridge.engine.inheritance.records import ESTATE, SPARES, Estate, SpareAction, SpareChild, Spares
from durabridge.engine.operating.inspection.redaction import without_secrets
from durabridge.engine.task.header import require_header
from durabridge.engine.task.mail import answer_name, signal_name
from durabridge.engine.task.records import FAILURE, PROBLEM, CallRecord, read_all_calls, role_of
from durabridge.stores import Store


async def read_estate(store: Store, key: TaskKey, keep_failures: bool = False) -> Estate:
    """Read an estate. Raises `WrongState` if a child that would run again is gone, since its actions are unknown."""
    calls = await read_all_calls(store, key)
    mail, about, orders = [await store.records(key, section) for section in ("mail", "about", "children")]
    header = await require_header(store, key)  # last, so that a removed task is not taken for an empty one
    cause = Cause.model_validate_json(about[CAUSE]) if CAUSE in about else _guess(header.task.status, calls, about)
    cut = Cut(calls, mail, cause, keep_failures)
    kept = {name: _to_store(call, key) for name, call in cut.kept().items()}
    earlier = _spares_in(about)

    # An unfinished child runs again, from its own estate, unless the kept calls have already seen it end.
    children = await _children(store, earlier, orders, calls, mail, cut)
    seen_to_end = {call.child for call in kept.values() if call.kind != "start"}
    estates, again = {}, {}
    for name, child in children.items():
        if not child.has_completed:
            with suppress(NotFound, WrongState):
                carried = about.get(ESTATE + child.key)
                if carried:  # the fallback, in case the child has since been removed
                    estates[child.key] = Estate.model_validate_json(carried)
                estates[child.key] = await read_estate(store, child.key, keep_failures)
        if not (child.has_completed or child.key in seen_to_end):
            if child.key not in estates:
                raise WrongState(f"Its child {child.key}, or one of that one's, was removed. A retry could repeat it.")
            again[name] = estates[child.key]
            if name in kept:  # it is started again when the replay comes to it
                kept[name] = kept[name].model_copy(update={"child": "", "origin": child.first})

    letters = {answer_for(name) for name, call in kept.items() if call.turn}
    letters |= {ending_name(child.key) for child in children.values()}
    spares = Spares(
        actions=_spare_actions(earlier, calls, cut, key),
        children=children,
        dispatched=earlier.dispatched | {name for name, call in calls.items() if call.order},
    )
    approvals = [it for it in await read_history(store, header) if _stands(it, letters, spares)]
    void_artifacts: set[str] = set()
    for name, call in calls.items():
        if name not in kept:
            void_artifacts.update([name] if call.kind == "attach" else call.attached)
    return Estate(
        of=key,
        first=header.first_key or key,
        conversation=header.task.conversation_id,
        calls=kept,
        mail={name: it.decode() for name, it in mail.items() if name in letters or name.startswith(signal_name(""))},
        spares=spares,
        children=estates,
        void_artifacts=frozenset(void_artifacts),
        undone=tuple(cut.undone),
        cut_at=cut.first_to_go,
        reactions=(
            *(name for name, call in calls.items() if _has_effect(name, call, children, cut) and cut.is_reaction(call)),
            *(f"{name}/{inner}" for name, estate in again.items() for inner in estate.reactions),
        ),
        kept_failures=cut.kept_failures + sum(estate.kept_failures for estate in again.values()),
        approvals=tuple(await without_secrets(store, key, approvals)),  # the retry may not know every secret
    )


def _spares_in(about: Mapping[str, bytes]) -> Spares:
    return Spares.model_validate_json(about.get(SPARES, b"{}"))


def _stands(approval: PastApproval, letters: Collection[str], spares: Spares) -> bool:
    """Whether the retry keeps its answer, its action, or the result of the child that asked it."""
    if answer_name(approval.id) in letters or approval.id in spares.actions:
        return True
    callers = (approval.id[:at] for at, character in enumerate(approval.id) if character == "/")
    return any(name in spares.children and spares.children[name].has_completed for name in callers)


def _has_effect(name: str, call: CallRecord, children: Mapping[str, SpareChild], cut: Cut) -> bool:
    if call.kind in ("run", "start"):
        return name in children and children[name].has_acted
    return bool(call.order) and call.value is not None and not role_of(name) and name not in cut.undone


async def _has_acted(store: Store, key: TaskKey) -> bool:
    """Whether this task or any below it may have had an effect. A task that was removed counts as having had one."""
    calls = await read_all_calls(store, key)
    mail, orders = [await store.records(key, section) for section in ("mail", "children")]
    earlier = _spares_in(await store.records(key, "about", SPARES))
    if await store.get(key) is None:
        return True
    cut, ordered = Cut(calls, mail, Cause()), _ordered(orders)
    if any(_has_effect(name, call, {}, cut) for name, call in calls.items()) or earlier.actions.keys() - calls.keys():
        return True
    if any(child.has_acted for name, child in earlier.children.items() if name not in ordered):
        return True
    return any([await _has_acted(store, child) for child in ordered.values()])


def _spare_actions(earlier: Spares, calls: Mapping[str, CallRecord], cut: Cut, key: TaskKey) -> dict[str, SpareAction]:
    """Collect the done actions that a retry can reuse, including earlier tasks' that this one never reached."""
    done = {name: call for name, call in calls.items() if call.order and call.value is not None}
    spares = {name: spare for name, spare in earlier.actions.items() if name not in done}
    for name, call in sorted(done.items(), key=lambda it: it[1].order):
        if cut.goes(call) and name not in cut.undone:
            spares[name] = SpareAction(call=_to_store(call, key), on_the_way=not cut.follows_failure(call))
    return spares


def _ordered(orders: Mapping[str, bytes]) -> dict[str, TaskKey]:
    """Map each call's name to the key of the child that it ordered."""
    keys = ordered_in({("children", name): b"" for name in orders})
    return {ChildOrder.model_validate_json(orders[key]).call: key for key in keys}


async def _children(
    store: Store,
    earlier: Spares,
    orders: Mapping[str, bytes],
    calls: Mapping[str, CallRecord],
    mail: Mapping[str, bytes],
    cut: Cut,
) -> dict[str, SpareChild]:
    """Collect the children that a retry can reuse, in the order in which the function went past them."""
    children, ordered = dict(earlier.children), _ordered(orders)
    starts = {name: calls.get(name, CallRecord(kind="start")) for name in ordered}
    for name, call in sorted(starts.items(), key=lambda it: it[1].turn or math.inf):
        key = ordered[name]
        ending = ending_of(CallRecord(kind="run", child=key), mail)
        first = children[name].first if name in children else key
        children[name] = SpareChild(
            key=key,
            first=first,
            has_completed=bool(ending and not ending.failure),
            has_acted=await _has_acted(store, key),
            on_the_way=not cut.follows_failure(call),
            branch=call.branch,
        )
    return children


def _to_store(call: CallRecord, key: TaskKey) -> CallRecord:
    if math.inf in call.place:  # back to what format 1 stored, since JSON has no infinity
        call = call.model_copy(update={"place": (call.place[0], call.place[-1])})
    return call.model_copy(update={"origin": call.origin or key}) if call.order else call


def _guess(status: Status, calls: Mapping[str, CallRecord], about: Mapping[str, bytes]) -> Cause:
    """Guess the cause for format 1, which stored none. An uncaught step error shows in the problem or the status."""
    problem = (about.get(FAILURE) or about.get(PROBLEM, b"")).decode() if status.internal else ""
    named = [
        name
        for name, call in sorted(calls.items(), key=lambda it: it[1].turn)
        if call.failure and (problem.startswith(f"Step {name!r} ") or status.text == call.failure.message != "")
    ]
    return Cause(calls=tuple(named[-1:]))
