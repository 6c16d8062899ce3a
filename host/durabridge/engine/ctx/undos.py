"""Before a task ends, its actions in doubt are settled. Unless it has completed, the done ones are then undone."""

from functools import partial
from typing import Any

from durabridge.contract import State, Status
from durabridge.engine.ctx.actions import Action, Safeguards, current_idempotency_key
from durabridge.engine.ctx.calls import Calls
from durabridge.engine.ctx.retries import Retry
from durabridge.engine.ctx.steps import Chore, Work
from durabridge.engine.runs.ledger import Ledger
from durabridge.engine.task.mail import verdict_name
from durabridge.engine.task.records import own_name, shown_name
from durabridge.engine.values import codec_for


def is_owed(ledger: Ledger, name: str, ending: Status) -> bool:
    """Whether this action must still be settled, or undone, before the task may have that ending."""
    call = ledger.actions[name]
    if not call.is_settled:
        return True
    if ending.state == State.COMPLETED or call.value is None or not call.undoable:
        return False
    undo = own_name("undo", name)
    is_undone = undo in ledger.calls and ledger.calls[undo].value is not None
    # Format 1 has an operator's word under the name that operators see, which an action may have too.
    addresses = {undo, shown_name(undo)} - ledger.actions.keys()
    return not (is_undone or any(verdict_name(it) in ledger.mail for it in addresses))


async def wind_down(calls: Calls, ending: Status) -> None:
    """Settle each action, newest first, and undo it if the task's ending calls for that."""
    ledger = calls.run.ledger
    dispatched = {action.name: action for action in calls.actions if action.name in ledger.actions}
    for name, call in ledger.actions.items():
        if call.within and not (call.is_settled or name in dispatched):  # only an operator can settle it now
            dispatched[name] = Action(calls, name, Work(partial(_out_of_reach), codec_for(Any)), Safeguards())
    for action in sorted(dispatched.values(), key=lambda action: ledger.actions[action.name].order, reverse=True):
        await action.settle()
        if is_owed(ledger, action.name, ending):
            await _undo(calls, action)


def _out_of_reach() -> None:
    """Stands for the function of an action inside a step that has not run again. It is never called."""


async def _undo(calls: Calls, action: Action) -> None:
    undo, work = action.safeguards.undo, action.work
    if undo is None:
        await calls.run.diverge(f"Action {action.name!r} had an undo, and now has none.")
    current_idempotency_key.set(action.idempotency_key)
    fn = partial(undo, await action.deliver(action.record))
    step = Chore(calls, own_name("undo", action.name), fn, work.retry or Retry(), work.timeout, action.rules)
    await step.look_up()
    if step.has_outcome:  # it failed, and an operator has asked for another go
        step.record = step.record.model_copy(update={"turn": 0, "failure": None, "attempts": 0})
    record = await step.outcome()
    if record.failure:
        await calls.run.halt(
            f"The undo failed. Resume to try again, or undo by hand and resolve {shown_name(step.name)!r}.\n"
            f"{record.failure.error_type}: {record.failure.message}"
        )
