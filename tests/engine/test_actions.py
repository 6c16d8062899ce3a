"""`ctx.action`: at most once, settled, undone, approved."""

import asyncio
import json
from contextlib import suppress

import pytest

from durabridge import (
    ActionFailed,
    Approval,
    Denied,
    Done,
    Host,
    Identity,
    NotFound,
    Retry,
    State,
    StepFailed,
    TaskError,
    WrongState,
    idempotency_key,
)
from durabridge.contract import Answer, Query
from durabridge.engine.task.header import read_header
from tests.engine.reruns import crash, replayed
from tests.engine.stand_ins import YES, Bank
from tests.support import ANN, BOB, Gate, eventually


async def test_the_intent_is_on_disk_before_the_dispatch_and_a_replay_dispatches_nothing(app, launch):
    seen = []

    async def look(key):
        seen.append(list(await caller.store.records(key, "actions")))
        return "done"

    @app.task
    async def job(ctx):
        result = await ctx.action("pay", look, ctx.key)
        await ctx.ask("again", "Again?")
        return result

    caller = await launch(app)
    assert await caller.result(await replayed(caller)) == "done"
    assert seen == [["pay"]]


@pytest.mark.parametrize(("error", "text"), [(ActionFailed("secret"), "Internal error"), (TaskError("No."), "No.")])
async def test_a_proven_failure_is_raised_and_not_undone(app, launch, error, text):
    bank = Bank(error)

    @app.task
    async def job(ctx):
        await ctx.action("pay", bank.pay, 5, undo=bank.take_back, idempotent=True, retry=Retry(delay=0))

    caller = await launch(app)
    assert (await caller.reaches(await caller.start(), State.FAILED)).status.text == text
    assert bank.log == [5]


@pytest.mark.parametrize("mishap", [ConnectionError("reset"), Gate()])
@pytest.mark.parametrize(("verdict", "result"), [(Done(7), 7), (ActionFailed("It bounced"), "It bounced")])
async def test_an_unknown_outcome_blocks_until_an_operator_decides(app, launch, mishap, verdict, result):
    bank = Bank(Gate() if isinstance(mishap, Gate) else mishap)

    @app.task
    async def job(ctx):
        try:
            return await ctx.action("pay", bank.pay, 5, timeout=0.05, retry=Retry(delay=0))
        except StepFailed as error:
            return error.message

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.BLOCKED)
    assert "outcome of action 'pay' is unknown" in await caller.supervisor.problem(key)
    await app.resume(key)
    await caller.reaches(key, State.BLOCKED)
    with pytest.raises(WrongState, match="Those are: pay"):
        await app.resolve(key, "pya", verdict, by="olga")
    await app.resolve(key, "pay", Done("not a number"), by="olga")
    await caller.reaches(key, State.BLOCKED)
    await app.resolve(key, "pay", verdict, by="olga")
    assert await caller.result(key) == result
    assert bank.log == [5]
    assert json.loads((await caller.store.records(key, "mail"))["verdict pay"])["by"] == "olga"


async def test_a_result_that_cannot_be_recorded_is_not_taken_for_a_failure(app, launch):
    @app.task
    async def job(ctx):
        await ctx.action("pay", object)

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.BLOCKED)
    assert "cannot be recorded" in await caller.supervisor.problem(key)


@pytest.mark.parametrize(
    ("answers", "state"),
    [
        ([Done(5)], State.COMPLETED),
        ([ActionFailed("No such payment")], State.FAILED),
        ([None, OSError(), Done(5)], State.COMPLETED),
        ([None, True, 5], State.BLOCKED),
        ([TaskError("The bank is closed")], State.BLOCKED),
    ],
)
async def test_reconcile_says_done_failed_or_still_unknown(app, launch, answers, state):
    bank, asked = Bank(ConnectionError()), []

    def reconcile(amount):
        asked.append((amount, idempotency_key()))
        answer = answers[min(len(asked), len(answers)) - 1]
        if isinstance(answer, OSError | TaskError):
            raise answer
        return answer

    @app.task
    async def job(ctx):
        return await ctx.action("pay", bank.pay, 5, reconcile=reconcile, retry=Retry(attempts=4, delay=0))

    caller = await launch(app)
    await caller.reaches(await caller.start(), state)
    assert bank.log == [5]
    assert set(asked) == {(5, bank.keys[0])}


async def test_only_an_idempotent_action_is_dispatched_again_and_with_the_same_key(app, launch, clock):
    gate = Gate()
    bank = Bank(gate, ConnectionError())

    @app.task
    async def job(ctx):
        await ctx.action("a", bank.pay, 5, idempotent=True, retry=Retry(delay=0))
        await ctx.action("b", bank.pay, 6)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    asyncio.get_running_loop().call_soon(gate.open)
    await crash(caller, clock)
    await (await launch(app)).result(key)
    assert bank.log == [5, 5, 5, 6]
    assert len(set(bank.keys[:3])) == 1
    assert bank.keys[3] != bank.keys[0]


@pytest.mark.parametrize("ending", ["error", "cancel", "cancel while parked", "time limit"])
async def test_undos_run_newest_first_before_the_task_ends(app, launch, clock, ending):
    bank, gate, states = Bank(), Gate(), []

    @app.task(timeout=600)
    async def job(ctx):
        async def take_back(amount):
            states.append((await caller.get(ctx.key)).status.state)
            await ctx.progress("Undoing")
            bank.take_back(amount)

        for amount in (1, 2):
            await ctx.action(f"pay-{amount}", bank.pay, amount, undo=take_back)
            await ctx.sleep(f"nap-{amount}", 0)
        await ctx.action("no undo", bank.pay, 3)
        if ending == "error":
            raise TaskError("No.")
        await (ctx.step("s", gate) if ending == "cancel" else ctx.ask("q", "?"))

    caller = await launch(app)
    key = await caller.start()
    if ending != "error":
        await (gate.reached.wait() if ending == "cancel" else caller.asked(key, "q"))
        clock.advance(601) if ending == "time limit" else await caller.cancel(key)
    await caller.reaches(key, State.CANCELED if "cancel" in ending else State.FAILED)
    assert bank.log == [1, 2, 3, -2, -1]
    assert bank.keys[3:] == bank.keys[1::-1]
    assert states == [State.RUNNING] * 2


async def test_a_cancel_during_an_action_lets_it_finish_and_undoes_it(app, launch):
    gate = Gate()
    bank = Bank(gate)

    @app.task
    async def job(ctx):
        async def pay():
            await bank.pay(5)
            await ctx.progress("Paid")
            return 5

        await ctx.action("pay", pay, undo=bank.take_back)
        await ctx.action("more", bank.pay, 6)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    await caller.cancel(key)
    await eventually(caller.supervisor.runner.runs[key].imposed)
    gate.open()
    await caller.reaches(key, State.CANCELED)
    assert bank.log == [5, -5]


async def test_a_cancel_that_beats_the_intent_to_the_store_prevents_the_dispatch(app, launch, monkeypatch):
    bank = Bank()

    @app.task
    async def job(ctx):
        await ctx.action("pay", bank.pay, 5)

    caller = await launch(app)
    commit = caller.store.commit

    async def cancel_first(change):
        if ("actions", "pay") in change.records:
            monkeypatch.setattr(caller.store, "commit", commit)
            await caller.cancel(change.key)
        return await commit(change)

    monkeypatch.setattr(caller.store, "commit", cancel_first)
    await caller.reaches(await caller.start(), State.CANCELED)
    assert bank.log == []


async def test_a_task_is_not_canceled_while_an_outcome_is_unknown(app, launch, clock):
    bank = Bank(ConnectionError())

    @app.task(timeout=60)
    async def job(ctx):
        await ctx.action("pay", bank.pay, 5, undo=bank.take_back)

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.BLOCKED)
    await caller.cancel(key)
    await caller.reaches(key, State.BLOCKED)
    assert (await read_header(caller.store, key)).due_at is None
    await app.resolve(key, "pay", Done(5), by="olga")
    await caller.reaches(key, State.CANCELED)
    assert bank.log == [5, -5]


@pytest.mark.parametrize("remedy", ["resume", "by hand"])
async def test_an_undo_that_keeps_failing_blocks_the_task(app, launch, clock, remedy):
    bank, tries = Bank(), []

    def take_back(amount):
        tries.append(1)
        if len(tries) <= 2:
            raise ConnectionError

    @app.task
    async def job(ctx):
        await ctx.action("pay", bank.pay, 5, undo=take_back, retry=Retry(attempts=2, delay=60))
        raise TaskError("No.")

    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.SLEEPING)
    clock.advance(61)
    await caller.reaches(key, State.BLOCKED)
    await (app.resume(key) if remedy == "resume" else app.resolve(key, "undo:pay", Done(), by="olga"))
    assert (await caller.reaches(key, State.FAILED)).status.text == "No."
    assert len(tries) == (3 if remedy == "resume" else 2)


async def test_shutdown_waits_for_an_action_rather_than_make_its_outcome_unknown(app, launch):
    gate = Gate()
    bank = Bank(gate)

    @app.task
    async def job(ctx):
        return await ctx.action("pay", bank.pay, 5)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    stopping = asyncio.create_task(caller.stop())
    await eventually(lambda: caller.supervisor.runner.runs[key].function.is_gone)
    gate.open()
    await stopping
    assert (await (await launch(app)).result(key), bank.log) == (5, [5])


@pytest.mark.parametrize("change", ["renamed", "removed", "other amount", "removed, then canceled"])
async def test_changed_code_never_loses_or_repeats_an_action(app, launch, change):
    bank, plan = Bank(), {"pay": 5}

    @app.task
    async def job(ctx):
        for name, amount in plan.items():
            await ctx.action(name, bank.pay, amount, undo=bank.take_back)
        await ctx.ask("q", "?")

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "q")
    plan = {"renamed": {"payment": 5}, "other amount": {"pay": 6}}.get(change, {})
    await (caller.cancel(key) if "canceled" in change else caller.answer(key, "q", ""))
    await caller.reaches(key, State.BLOCKED)
    assert "'pay'" in await caller.supervisor.problem(key)
    assert bank.log == [5]
    plan = {"pay": 5}
    await app.resume(key)
    await caller.reaches(key, State.CANCELED if "canceled" in change else State.COMPLETED)


def approving(app, bank, **options):
    amounts = [5]

    @app.task
    async def job(ctx):
        try:
            return await ctx.action("pay", bank.pay, amounts[0], approval=Approval("Pay?", {"to": "Cy"}, **options))
        except Denied as denied:
            await ctx.sleep("replay", 0)
            return [denied.by, denied.reason, denied.expired]

    return amounts


@pytest.mark.parametrize(
    ("answer", "result"),
    [
        (Answer(YES), 5),
        (Answer({"approved": False, "reason": "Too much"}, by="forged"), ["ann", "Too much", False]),
        (Answer(YES, declined=True), ["ann", "", False]),
        (None, [None, "", True]),
    ],
)
async def test_an_approval_is_granted_denied_or_expires(app, launch, clock, answer, result):
    bank = Bank()
    approving(app, bank, timeout=60)
    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "pay")
    assert bank.log == []
    if answer:
        assert await caller.gateway.answer(ANN, key, {"pay": answer})
    clock.advance(61)
    assert not await caller.gateway.answer(ANN, key, {"pay": Answer(YES)})
    assert await caller.result(key) == result
    assert bank.log == ([5] if result == 5 else [])


async def test_an_approval_is_bound_to_the_arguments_it_was_asked_for(app, launch):
    bank = Bank()
    amounts = approving(app, bank)
    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "pay")
    amounts[0] = 5000
    await caller.answer(key, "pay", YES)
    await caller.reaches(key, State.BLOCKED)
    assert bank.log == []


async def test_approvers_alone_decide_and_see_only_the_question(make_app, launch):
    class Policy(Host):
        async def authorize(self, identity, task, operation):
            return identity.actor_id != "fired"

    app, bank = make_app(host=Policy), Bank()
    approving(app, bank, approvers=["ann", "bob", "fired"])
    caller = await launch(app)
    gateway, key = caller.gateway, await caller.start()
    status = (await caller.reaches(key, State.SLEEPING)).status
    assert (status.text, status.questions) == ("Waiting for approval.", ())

    assert not await gateway.answer(ANN, key, {"pay": Answer(YES)})
    for outsider in (Identity("acme", "cy"), Identity("globex", "bob"), Identity("acme", "fired")):
        with pytest.raises(NotFound):
            await gateway.answer(outsider, key, {"pay": Answer(YES)})
        assert not (await gateway.inbox(outsider, Query())).items
    assert not (await gateway.inbox(ANN, Query())).items
    [waiting] = (await gateway.inbox(BOB, Query())).items
    assert (waiting.key, waiting.question.approval.details, waiting.question.approvers) == (key, {"to": "Cy"}, ())
    for operation in (gateway.get, gateway.cancel):
        with pytest.raises(NotFound):
            await operation(BOB, key)

    await gateway.answer(BOB, key, {"pay": Answer({"approved": False})})
    assert (await caller.result(key), bank.log) == (["bob", "", False], [])
    assert not (await gateway.inbox(BOB, Query())).items
    assert "Pay?" not in repr(await caller.events(key))


async def test_notify_is_durable_and_comes_once_the_approval_can_be_decided(app, launch, clock):
    bank, notices = Bank(), []

    async def notify(notice):
        notices.append((notice.id, notice.approvers, len((await caller.gateway.inbox(BOB, Query())).items)))
        if len(notices) == 1:
            raise ConnectionError

    approving(app, bank, approvers=["bob"], notify=notify)
    caller = await launch(app)
    key = await caller.start()
    await caller.reaches(key, State.SLEEPING)
    await caller.stop()
    caller = await launch(app, worker=False)
    clock.advance(2)
    assert await caller.supervisor.run(key)
    await caller.gateway.answer(BOB, key, {"pay": Answer(YES)})
    assert await caller.supervisor.run(key)
    assert await caller.result(key) == 5
    assert notices == [("pay", ("bob",), 1)] * 2


async def test_a_notifier_that_is_down_holds_up_no_decision(app, launch):
    gate = Gate()
    approving(app, Bank(), notify=lambda notice: gate())
    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    await caller.answer(key, "pay", YES)
    assert await caller.result(key) == 5


@pytest.mark.parametrize("before", ["steps", "a wait outside ctx"])
async def test_an_error_in_one_branch_does_not_lose_the_action_of_another(app, launch, before):
    gate = Gate()
    bank = Bank(gate)

    async def paying(ctx):
        await (ctx.map("look", abs, range(3)) if before == "steps" else asyncio.sleep(0.05))
        await ctx.action("pay", bank.pay, 5, undo=bank.take_back)

    async def fail():
        await gate.reached.wait()
        raise ValueError

    @app.task
    async def job(ctx):
        with suppress(ExceptionGroup):
            async with asyncio.TaskGroup() as group:
                group.create_task(paying(ctx))
                group.create_task(ctx.step("fail", fail))
        gate.open()
        await ctx.ask("q", "?")

    caller = await launch(app)
    key = await caller.start()
    await caller.asked(key, "q")
    await caller.cancel(key)
    await caller.reaches(key, State.CANCELED)
    assert bank.log == [5, -5]


async def test_arguments_that_change_while_the_approval_waits_are_not_dispatched(app, launch):
    bank = Bank()

    async def pay(order):
        await bank.pay(order["cents"])

    @app.task
    async def job(ctx):
        order = {"cents": 5}

        async def tip():
            order["cents"] += await ctx.ask("tip", "Tip?", int)

        await asyncio.gather(ctx.action("pay", pay, order, approval=Approval("Pay?", dict(order))), tip())

    caller = await launch(app, worker=False)
    key = await caller.start()
    for id, value in (("tip", 5000), ("pay", YES)):
        await caller.supervisor.run(key)
        await caller.answer(key, id, value)
    await caller.supervisor.run(key)
    await caller.reaches(key, State.FAILED)
    assert bank.log == []


@pytest.mark.parametrize("how", ["a limit", "a failed repeat"])
async def test_what_does_not_prove_that_nothing_happened_is_not_a_failure(make_app, launch, how):
    app, bank = make_app(max_file_bytes=1), Bank(*([TimeoutError(), ActionFailed("Busy")] if "repeat" in how else []))

    @app.task
    async def job(ctx):
        async def pay():
            await bank.pay(5)
            await ctx.attach("receipt", "too long")

        await ctx.action("pay", pay, idempotent="repeat" in how, retry=Retry(attempts=2, delay=0))

    caller = await launch(app)
    await caller.reaches(await caller.start(), State.BLOCKED)


async def test_a_cancel_that_lands_just_as_an_action_begins_ends_the_task(app, launch):
    effects = []

    @app.task
    async def job(ctx):
        await app.supervisor.cancel(ctx.key)
        await ctx.action("pay", effects.append, "paid")

    caller = await launch(app)
    await caller.reaches(await caller.start(), State.CANCELED)
    assert not effects
