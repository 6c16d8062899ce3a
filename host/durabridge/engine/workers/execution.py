"""A claimed task from start to last commit: call its function, put its actions in order, and end the run."""

from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import Any, Final

from opentelemetry.trace import SpanKind

from durabridge import telemetry
from durabridge.contract import DataPart, InvalidInput, Message, Part, State, Status, TextPart
from durabridge.engine.catalogue.definition import Definition
from durabridge.engine.ctx.calls import Calls
from durabridge.engine.ctx.children import wait_for_the_rest
from durabridge.engine.ctx.context import Context, context_of_task
from durabridge.engine.ctx.undos import is_owed, wind_down
from durabridge.engine.failures import failure_of
from durabridge.engine.family.records import ERROR, RESULT
from durabridge.engine.files.parameter import File
from durabridge.engine.inheritance.causes import CAUSE
from durabridge.engine.limits.tasks import TaskLimits
from durabridge.engine.runs.outcomes import RESTORE, Outcome
from durabridge.engine.runs.run import Run
from durabridge.engine.task.commands import Block, Finish, Park
from durabridge.engine.turns.waiting import take_turn
from durabridge.engine.values import printable
from durabridge.gateway.checking import in_background
from durabridge.logs import logger

WORTH_KEEPING: Final = 20
"""With fewer records than this, a replay costs too little to keep a waiting function in memory."""


class Execution:
    """It `is_warm` if the task is parked and its function is still in memory. It can then be carried on."""

    def __init__(self, run: Run, definition: Definition) -> None:
        self.run = run
        self.is_warm = False
        self.parked_at = 0.0  # on the event loop's clock
        self._definition = definition
        self._calls: Calls | None = None
        self._limits = TaskLimits(run, definition.limits, partial(_arguments_for_keys, run, definition))

    async def carry_on(self, *, is_takeover: bool) -> None:
        """Under a lease that has just been taken."""
        run, ledger, manifest = self.run, self.run.ledger, self._definition.manifest
        key, name, number = ledger.key, manifest.name, ledger.header.fence
        await (ledger.load_mail(ledger.header.mail) if self.is_warm else run.load())
        was_warm, self.is_warm = self.is_warm, False
        if run.input.pinned is None:  # as in format 1, which did not say what is secret either
            secrets, _ = await self._definition.mask(run.input)
            run.draft.keep(secrets)
        if is_takeover:
            telemetry.takeovers.add(1, {telemetry.TASK_NAME: name})
        logger.info("Task %s (%s) begins run %d%s.", key, name, number, ", taken from a dead worker" * is_takeover)
        attributes: dict[str, str | int] = {
            telemetry.TASK_ID: key,
            telemetry.TASK_NAME: name,
            "durabridge.task.version": manifest.version,
            "durabridge.run.number": number,
            "durabridge.run.takeover": is_takeover,
        }
        with telemetry.span(f"run {name}", attributes, parent=run.input.trace, kind=SpanKind.CONSUMER) as span:
            out_of_turn = await take_turn(run) if ledger.header.awaits_turn else None
            async with nullcontext(out_of_turn) if out_of_turn else self._limits.entered() as instead:
                if instead and isinstance(instead.ending, Park):  # with its reply and its function as they were
                    await run.draft.commit((), ending=instead.ending)
                    self.is_warm = was_warm and not run.bell.has_new_work
                else:
                    await self._conclude(instead or await self._outcome())
            state = ledger.header.task.status.state
            span.set_attribute(telemetry.STATE, state.value)
            if state in (State.FAILED, State.BLOCKED):
                telemetry.fail(span, state.value)
        telemetry.note_change(ledger.header.task)
        logger.info("Task %s (%s) is %s.", key, name, state)

    async def _outcome(self) -> Outcome:
        run, header = self.run, self.run.ledger.header
        imposed = run.imposed()
        keeps_dying = header.crashes >= run.resources.settings.max_crashes
        if imposed and keeps_dying and self._owed(imposed):
            return Outcome(Block(), "Its worker keeps dying, and it has actions to settle or undo.")
        if imposed and not self._owed(imposed) and (keeps_dying or not header.has_cleanup):
            await run.unwind()
            return imposed
        outcome = await self._perform()
        has_failed = isinstance(outcome.ending, Finish) and not outcome.is_success
        if has_failed and not header.closing and (outcome.error or not outcome.problem):
            run.draft.keep({("about", CAUSE): run.function.cause().encode()})
        owed = self._owed(outcome)
        if not owed:
            return outcome
        assert self._calls is not None
        assert isinstance(outcome.ending, Finish)
        reached = {action.name for action in self._calls.actions}
        lost = sorted(name for name in owed - reached if not run.ledger.actions[name].within)
        if lost:
            return Outcome(Block(), f"The code no longer reaches the action {lost[0]!r}. {RESTORE}")
        # From here the ending is fixed, however many runs it takes to get there.
        await self._commit(outcome, closing=outcome.ending.status)
        run.begin(partial(wind_down, self._calls, outcome.ending.status), self._definition.fn, can_be_stopped=False)
        closed = await run.perform()
        await run.unwind()
        if not isinstance(closed.ending, Finish):
            return closed
        return Outcome(Block(), closed.problem) if closed.problem else Outcome(outcome.ending, result=outcome.result)

    async def _perform(self) -> Outcome:
        run, settings, fn = self.run, self.run.resources.settings, self._definition.fn
        if self._calls is None:
            self._calls = Calls(run, fn)
            run.begin(partial(self._call, self._calls), fn)
        outcome = await run.perform()
        is_worth_keeping = settings.max_warm_tasks and run.recorder.size >= WORTH_KEEPING
        # Other tasks may be waiting for a lock that it holds.
        if isinstance(outcome.ending, Park) and is_worth_keeping and not run.function.holds_a_lock():
            self.is_warm, self.parked_at = True, run.loop.time()
            return Outcome(replace(outcome.ending, warm_until=run.resources.now() + settings.warm_seconds))
        await run.unwind()
        if run.ledger.header.has_acted:
            await run.draft.commit(())  # the outcomes of actions that were in flight
        imposed, word = run.imposed(), run.draft.last_word
        if run.resources.rehearsal and not imposed:
            outcome = run.resources.rehearsal.review(run.ledger.key, outcome, got_further=run.got_further)
        if imposed and outcome.has_diverged:  # a cancel is the way out for such a task
            assert outcome.problem is not None
            return replace(imposed, problem=f"It could not be replayed to run its cleanup. {outcome.problem}")
        if word and isinstance(outcome.ending, Finish) and not (outcome.problem or imposed):
            return replace(outcome, ending=Finish(replace(outcome.ending.status, text=word.text, message=word)))
        return outcome

    async def _call(self, calls: Calls) -> Part | None:
        run, definition = self.run, self._definition

        def open_file(id: str) -> File:
            part = run.input.files[id]
            return File(id, part.filename, part.media_type, part.size, partial(ctx.read, part))

        ctx = Context(calls)
        context_of_task.set(ctx)
        read = partial(definition.arguments_for, run.input, run.ledger.header.task.manifest, open_file)
        try:
            arguments = read() if definition.is_quick(run.input) else await run.function.read(in_background(read))
        except InvalidInput as error:
            problem = f"The task's parameters have changed, and its version has not. {RESTORE}\n{error}"
            await run.halt(problem, has_diverged=True)
        if run.ledger.calls:
            calls.mix_ups.note_sets_in(arguments)
        name = definition.message_parameter
        if name:
            messages = (await run.function.read(run.ledger.content(run.ledger.key, 1))).messages
            arguments[name] = messages[0] if messages else Message(run.ledger.key, "user", (TextPart(arguments[name]),))
        rehearsal = run.resources.rehearsal if run.ledger.header.task.lineage else None
        stub = rehearsal and rehearsal.stub_for_child(definition.spec.name, definition.fn)
        value = await (stub(**arguments) if stub else definition.call(ctx, arguments))
        value = printable(value) if type(value) is str else value
        data = None if value is None else definition.result.publish(value, run.resources.settings)
        if value is not None and run.ledger.header.task.lineage:
            run.draft.keep({("about", RESULT): definition.exact_result.record(value).encode()})
        await wait_for_the_rest(calls)
        if value is None:
            return None
        return TextPart(data) if isinstance(data, str) else DataPart(data)

    def _owed(self, outcome: Outcome) -> set[str]:
        """The actions that must be settled or undone before the task may end this way."""
        if not isinstance(outcome.ending, Finish):
            return set()
        ledger = self.run.ledger
        return {name for name in ledger.actions if is_owed(ledger, name, outcome.ending.status)}

    async def _conclude(self, outcome: Outcome) -> None:
        stop = self.run.imposed() if isinstance(outcome.ending, Block) else None
        if stop and isinstance(stop.ending, Finish) and not stop.problem:
            # Take note of the cancel or the deadline, or it would make the blocked task due again and again.
            if self._owed(stop):
                self.run.draft.close_with(stop.ending.status)
                await self.run.draft.commit(())
            else:
                outcome = stop
        await self._commit(outcome)

    async def _commit(self, outcome: Outcome, closing: Status | None = None) -> None:
        run, ending = self.run, outcome.ending
        if outcome.is_success:
            output = run.draft.reply.finish(outcome.result)
        else:
            is_whole = isinstance(ending, Park) or (isinstance(ending, Finish) and not run.imposed())
            output = run.draft.reply.changes(caught_up=is_whole and run.recorder.replay.is_over)
        problem = outcome.problem and printable(outcome.problem)
        if outcome.error and run.ledger.header.task.lineage:
            run.draft.keep({("about", ERROR): failure_of(outcome.error).model_dump_json().encode()})
        if closing:
            run.draft.close_with(closing)
        await run.draft.commit(output, ending=None if closing else ending, problem=problem)
        if problem:
            task, closing = run.ledger.header.task, run.ledger.header.closing if isinstance(ending, Finish) else None
            logger.error(
                "Task %s (%s) is %s: %s\nThe details: durabridge tasks show %s",
                *(task.key, task.manifest.name, (closing or task.status).state, problem.partition("\n")[0], task.key),
            )


async def _arguments_for_keys(run: Run, definition: Definition) -> dict[str, Any]:
    read = partial(definition.arguments_for, run.input, run.ledger.header.task.manifest, File)
    return read() if definition.is_quick(run.input) else await in_background(read)
