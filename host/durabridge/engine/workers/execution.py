"""A claimed task from start to last commit: call its function, put its actions in order, and end the run."""

import json
from dataclasses import replace
from functools import partial

from opentelemetry.trace import SpanKind

from durabridge import telemetry
from durabridge.contract import DataPart, InvalidInput, Message, Part, State, Status, TextPart
from durabridge.engine.ctx.actions import Action, is_owed, wind_down
from durabridge.engine.ctx.context import Context
from durabridge.engine.definition import Definition
from durabridge.engine.files import File
from durabridge.engine.lifecycle import Block, Finish, HandBack, Park
from durabridge.engine.runs.run import RESTORE, Outcome, Run
from durabridge.engine.values import printable
from durabridge.logs import logger


async def execute(run: Run, definition: Definition, *, is_takeover: bool) -> None:
    await run.load()
    key, name, number = run.ledger.key, definition.manifest.name, run.ledger.header.fence
    if is_takeover:
        telemetry.takeovers.add(1, {telemetry.TASK_NAME: name})
    logger.info("Task %s (%s) begins run %d%s.", key, name, number, ", taken from a dead worker" if is_takeover else "")
    attributes: dict[str, str | int] = {
        telemetry.TASK_ID: key,
        telemetry.TASK_NAME: name,
        "durabridge.task.version": definition.manifest.version,
        "durabridge.run.number": number,
        "durabridge.run.takeover": is_takeover,
    }
    with telemetry.span(f"run {name}", attributes, parent=run.input.trace, kind=SpanKind.CONSUMER) as span:
        await _execute(run, definition)
        state = run.ledger.header.task.status.state
        span.set_attribute(telemetry.STATE, state.value)
        if state in (State.FAILED, State.BLOCKED):
            telemetry.fail(span, state.value)
    telemetry.note_change(run.ledger.header.task)
    logger.info("Task %s (%s) is %s.", key, name, state)


async def _execute(run: Run, definition: Definition) -> None:
    ledger, actions = run.ledger, list[Action]()
    outcome = _interruption(run)
    if outcome is None or _owed(run, outcome):
        if ledger.header.crashes >= run.resources.settings.max_crashes:
            return await _conclude(
                run, Outcome(Block(), "Its worker keeps dying, and it has actions to settle or undo.")
            )
        outcome = await run.perform(partial(_call, run, definition, actions), partial(_interruption, run))
        if ledger.header.has_acted:
            await run.draft.commit(())  # the outcomes of actions that were in flight
    if (
        (word := run.draft.last_word)
        and isinstance(outcome.ending, Finish)
        and not (outcome.problem or _interruption(run))
    ):
        outcome = replace(outcome, ending=Finish(replace(outcome.ending.status, text=word.text, message=word)))
    if lost := sorted(_lost_actions(run, outcome)):
        return await _conclude(run, Outcome(Block(), f"The code no longer reaches the action {lost[0]!r}. {RESTORE}"))
    if not _owed(run, outcome):
        return await _conclude(run, outcome)
    assert isinstance(outcome.ending, Finish)
    # From here the ending is fixed, however many runs it takes to get there.
    await _commit(run, outcome, closing=outcome.ending.status)
    run.replay.unreached.clear()
    closed = await run.perform(partial(wind_down, run, actions, outcome.ending.status), lambda: None)
    if not isinstance(closed.ending, Finish):
        return await _conclude(run, closed)
    return await _conclude(run, Outcome(Block(), closed.problem) if closed.problem else Outcome(outcome.ending))


async def _call(run: Run, definition: Definition, actions: list[Action]) -> Part | None:
    def open_file(id: str) -> File:
        part = run.input.files[id]
        return File(id, part.filename, part.media_type, part.size, partial(ctx.read, part))

    ctx = Context(run, actions)
    try:
        arguments = definition.bind(json.loads(run.input.arguments), open_file)
    except InvalidInput as error:
        await run.block(f"The task's parameters have changed, and its version has not. {RESTORE}\n{error}")
    if name := definition.message_parameter:
        arguments[name] = await _first_message(run) or Message(run.ledger.key, "user", (TextPart(arguments[name]),))
    value = await definition.fn(ctx, **arguments)
    if value is None:
        return None
    data = definition.result.publish(printable(value) if type(value) is str else value, run.resources.settings)
    return TextPart(data) if isinstance(data, str) else DataPart(data)


async def _first_message(run: Run) -> Message | None:
    messages = (await run.attend(run.ledger.content(run.ledger.key, 1))).messages
    return messages[0] if messages else None


def _interruption(run: Run) -> Outcome | None:
    """What ends the task whatever its function does."""
    header = run.ledger.header
    if header.closing:
        return Outcome(Finish(header.closing))
    if header.cancel_requested:
        return Outcome(Finish(Status(State.CANCELED)))
    if header.deadline is not None and run.resources.now() >= header.deadline:
        limit = header.deadline - header.task.created_at
        return Outcome(Finish(Status(State.FAILED, f"The task did not finish within its limit of {limit:g} s.")))
    if header.crashes >= run.resources.settings.max_crashes:
        problem = f"Its worker died {header.crashes} times in a row with no step finished (max_crashes)."
        return Outcome(Finish(Status(State.FAILED, internal=True)), problem)
    return None


def _owed(run: Run, outcome: Outcome) -> set[str]:
    """The actions that must be settled or undone before the task may end this way."""
    if not isinstance(outcome.ending, Finish):
        return set()
    return {name for name in run.ledger.actions if is_owed(run.ledger, name, outcome.ending.status)}


def _lost_actions(run: Run, outcome: Outcome) -> set[str]:
    if isinstance(outcome.ending, Block | HandBack):
        return set()
    # A task that is being stopped from outside may leave behind an action that needs nothing more.
    return run.replay.unreached & _owed(run, outcome) if _interruption(run) else run.replay.unreached


async def _conclude(run: Run, outcome: Outcome) -> None:
    stop = _interruption(run) if isinstance(outcome.ending, Block) else None
    if stop and isinstance(stop.ending, Finish) and not stop.problem:
        # Take note of the cancel or the deadline, or it would make the blocked task due again and again.
        if _owed(run, stop):
            await run.draft.commit((), closing=stop.ending.status)
        else:
            outcome = stop
    await _commit(run, outcome)


async def _commit(run: Run, outcome: Outcome, closing: Status | None = None) -> None:
    reply, ending = run.draft.reply, outcome.ending
    if isinstance(ending, Finish) and ending.status.state == State.COMPLETED:
        output = reply.finish(outcome.result)
    else:
        output = reply.changes(
            caught_up=isinstance(ending, Park) or (isinstance(ending, Finish) and not _interruption(run))
        )
    problem = outcome.problem and printable(outcome.problem)
    await run.draft.commit(output, ending=None if closing else ending, closing=closing, problem=problem)
    if problem:
        task = run.ledger.header.task
        logger.error(
            "Task %s (%s) is %s: %s\nThe details: durabridge tasks show %s",
            *(task.key, task.manifest.name, (closing or task.status).state, problem.partition("\n")[0], task.key),
        )
