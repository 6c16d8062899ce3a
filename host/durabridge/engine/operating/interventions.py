"""What an operator does to a task. None of it needs the task's code, and each leaves a record of its own."""

from collections.abc import Mapping
from typing import Any, Final, Literal, TypeAlias

from durabridge.contract import State, TaskKey, WrongState
from durabridge.engine.ctx.actions import Done
from durabridge.engine.errors import ActionFailed
from durabridge.engine.task import commands
from durabridge.engine.task.applying import apply
from durabridge.engine.task.header import Header
from durabridge.engine.task.records import Record, Verdict, own_name, read_calls, read_problem, shown_name
from durabridge.engine.values import codec_for, printable
from durabridge.stores import Records, Store

PREFIX: Final = "intervention "
"""A record's name is this and then the header's version, so that none replaces another."""

InterventionKind: TypeAlias = Literal["cancel", "resume", "done", "failed", "retry"]


class Intervention(Record, frozen=True):
    """`problem` is why the task was blocked then. `value` is the result that was given, as JSON."""

    kind: InterventionKind
    by: str
    at: float
    action: str | None = None
    value: str | None = None
    reason: str | None = None
    problem: str | None = None


async def cancel(store: Store, key: TaskKey, *, by: str) -> Header:
    """Cancel a task. Asking again changes nothing, and records nothing."""

    async def command(header: Header) -> commands.Command:
        state = header.task.status.state
        if state.is_terminal and state != State.CANCELED:
            raise WrongState(f"The task is already {state}.")
        return commands.Cancel(await note(store, header, "cancel", by))

    return (await apply(store, key, command)).header


async def resume(store: Store, key: TaskKey, *, by: str) -> Header:
    async def command(header: Header) -> commands.Command:
        return commands.Resume(note=await note(store, header, "resume", by))

    return (await apply(store, key, command)).header


async def resolve(store: Store, key: TaskKey, action: str, outcome: Done | ActionFailed, *, by: str) -> Header:
    if not isinstance(outcome, Done | ActionFailed):
        raise TypeError(f"The outcome is Done(result) or ActionFailed(reason), not {outcome!r}.")

    async def command(header: Header) -> commands.Command:
        actions = await read_calls(store, key, "actions")
        unknown = [name for name, call in actions.items() if not call.is_settled]
        undos = [own_name("undo", name) for name, call in actions.items() if call.undoable and call.value is not None]
        names = {shown_name(name): name for name in (*undos, *unknown)}
        if action not in names:
            raise WrongState(f"{action!r} is not an action in doubt. Those are: {', '.join(unknown) or 'none'}.")
        kind: InterventionKind
        if isinstance(outcome, Done):
            kind, value, reason = "done", codec_for(Any).record(outcome.result), None
        elif action in unknown:
            kind, value, reason = "failed", None, printable(str(outcome))
        else:
            raise WrongState(f"{action!r} is an undo, which cannot be left failed. Resume to try it again.")
        verdict = Verdict(by=printable(by), at=store.now(), value=value, reason=reason or "")
        noted = await note(store, header, kind, by, action=action, value=value, reason=reason)
        return commands.Resume({names[action]: verdict.encode()}, noted)

    return (await apply(store, key, command)).header


def history(about: Mapping[str, bytes]) -> list[Intervention]:
    """List the interventions in a task's `about` section, oldest first."""
    names = sorted((name for name in about if name.startswith(PREFIX)), key=lambda it: int(it.removeprefix(PREFIX)))
    return [Intervention.model_validate_json(about[name]) for name in names]


async def note(store: Store, header: Header, kind: InterventionKind, by: str, **fields: Any) -> Records:
    """Make the record of an intervention, to be committed with the change itself."""
    if header.task.status.state == State.BLOCKED:  # the next problem will replace this one
        fields["problem"] = await read_problem(store, header.task.key)
    intervention = Intervention(kind=kind, by=printable(by), at=store.now(), **fields)
    return {("about", f"{PREFIX}{header.version}"): intervention.encode()}
