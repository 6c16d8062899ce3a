"""Calls from inside a task. The harness replays after every recorded call, as if the worker died at each."""

import socket

import pytest
from a2a.utils.signing import create_agent_card_signer, create_signature_verifier

from durabridge import ActionFailed, App, Context, Done, Expired, Retry, SetupError, State
from durabridge.drivers.questions import tame
from durabridge.testing import Harness
from durabridge_a2a import RemoteAgent, RemoteFailed, RemoteFile
from tests.remote.stock import Stock
from tests.support import eventually


@pytest.fixture
def call(stack):
    """Starts a task that calls the agent once. `task.until(state)` then moves the clock a second at a time."""

    async def call(agent, message, then=None, task_timeout=None, **options):
        app = App("caller")

        @app.task(timeout=task_timeout)
        async def delegate(ctx: Context):
            try:
                result = await agent.call(ctx, "job", message, **options)
            except Expired:
                return "expired"
            return await then(ctx, result) if then else result.output

        harness = await stack.enter_async_context(Harness(app))
        task = await harness.start(delegate)
        task.app = app

        async def until(*wanted):
            async def is_there():
                await harness.advance(1)
                assert task.state in wanted or not task.state.is_terminal, task
                return task.state in wanted or set(task.questions) == set(wanted)

            await eventually(is_there)
            return task

        task.until, task.harness = until, harness
        return task

    return call


async def test_the_wait_is_parked_and_stores_no_credentials(call, stock):
    task = await call(RemoteAgent(stock.url, token="MARKER-token\n"), "work hard", progress=True)
    await stock.gate.reached.wait()
    await task.harness.advance(60)
    store = task.app.supervisor.store
    assert (task.state, task.status, (await store.get(task.key)).lease) == ("sleeping", "Busy", None)
    stock.gate.open()
    assert (await task.until("completed")).result == "did work hard"
    assert task.steps["job"]["task_id"] in stock.tasks
    assert len(stock.messages) == 1
    assert {headers["authorization"] for _, headers in stock.requests} == {"Bearer MARKER-token"}
    assert "MARKER" not in repr(await store.admin.dump(task.key))


async def test_a_served_agent_streams_and_text_that_it_takes_back_is_not_doubled(scripted, stack):
    def has_written(text, state="WORKING"):
        scripted.says(state, artifacts=[{"artifactId": "a", "parts": [{"text": text}]}])

    app = App("front")
    app.add(RemoteAgent(scripted.url, poll_seconds=1), name="write", input={"type": "object"})
    harness = await stack.enter_async_context(Harness(app))
    has_written("")
    task, seen = await harness.start("write", topic="tea"), []
    for text in ("One, ", "One, tw", "On", "One, two, "):
        has_written(text)
        await harness.advance(1)
        seen.append(task.reply)
    assert seen == ["One, ", "One, tw", "One, tw", "One, two, "]
    has_written("One, two, three", "COMPLETED")
    await harness.advance(1)
    assert (task.result, [it["parts"] for it in scripted.messages]) == (
        "One, two, three",
        [[{"data": {"topic": "tea"}}]],
    )


async def test_a_cancel_waits_for_an_agent_that_is_slow_to_stop(call, scripted):
    scripted.says("WORKING")
    task = await call(RemoteAgent(scripted.url), "work")
    await task.cancel()
    await task.harness.advance(1)
    assert not task.state.is_terminal
    scripted.says("CANCELED")
    await task.until("canceled")


async def test_a_bare_message_is_a_result(call, stock):
    assert (await call(RemoteAgent(stock.url), "hello")).result == "hi"


async def test_its_failure_stays_private(call, stock):
    task = await (await call(RemoteAgent(stock.url), "fail")).until("failed")
    assert task.status == "Internal error"
    assert "RemoteFailed: MARKER-reason" in task.problem
    assert not stock.count("CancelTask")


async def test_plain_questions_go_up_and_each_answer_goes_down_once(call, stock):
    task = await call(RemoteAgent(stock.url), "ask")
    stock.faults["SendMessage"] = ["lose reply"]
    for id, word in (("job:question", "one"), ("job:question~2", "two")):
        assert (await task.until(id)).questions[id].prompt == "Word?"
        await task.answer(id, word)
    assert (await task.until("completed")).result == "one two"
    assert len(stock.messages) == 3


@pytest.mark.parametrize("keeps_message", [True, False])
async def test_an_agent_that_is_slow_to_act_on_an_answer_is_not_at_once_taken_to_ask_again(
    call, scripted, keeps_message
):
    scripted.stamps = False
    scripted.says("INPUT_REQUIRED", {"text": "City?"})
    task = await call(RemoteAgent(scripted.url), "work")
    scripted.on_message = lambda: keeps_message or scripted.says("INPUT_REQUIRED")
    await task.answer("job:question", "Paris")
    await task.harness.advance(59)
    assert not task.questions
    await task.harness.advance(2)
    assert list(task.questions) == ["job:question~2"]


async def test_an_answer_outlasts_an_outage(call, stock):
    task = await (await call(RemoteAgent(stock.url, retry=Retry(2)), "ask")).until("job:question")
    stock.faults = {"GetTask": [503] * 3, "card": [401] * 2, "SendMessage": [429] * 3}
    await task.answer("job:question", "one")
    await task.until("job:question~2")
    assert list(stock.tasks.values()) == [["ask", "one"]]


async def test_consent_never_goes_to_an_approval_that_has_changed(call, scripted):
    def pay(amount):
        approval = {"toolCallId": "pay", "description": f"Pay {amount}?"}
        return scripted.says("INPUT_REQUIRED", {"data": {"kind": "tool-approval-request", "approvals": [approval]}})

    pay(5)
    task = await (await call(RemoteAgent(scripted.url), "work")).until("job:pay")
    pay(5000)
    await task.approve("job:pay")
    assert ([it.prompt for it in task.questions.values()], len(scripted.messages)) == (["Pay 5000?"], 1)


async def test_a_status_that_is_stamped_at_each_read_is_one_question_and_a_message_can_reply_to_it(call, scripted):
    scripted.says("INPUT_REQUIRED", {"text": "City?"})
    task = await call(RemoteAgent(scripted.url), "work")
    await task.harness.advance(30)
    scripted.reply = {"message": {"messageId": "m", "role": "ROLE_AGENT", "parts": [{"text": "Which Paris?"}]}}
    await task.answer("job:question", "Paris")
    assert task.questions["job:question~2"].prompt == "City?\nWhich Paris?"


async def test_the_answer_is_the_last_word_and_never_an_old_question(scripted):
    agent, file = RemoteAgent(scripted.url), {"artifactId": "a", "parts": [{"raw": "AA==", "filename": "a.bin"}]}
    scripted.says("COMPLETED", {"text": "Here it is."}, artifacts=[file])
    assert (await agent.as_tool()("work"))["output"] == "Here it is.\n[File: a.bin]"
    history = [{"messageId": it, "role": f"ROLE_{it}", "parts": [{"text": it}]} for it in ("AGENT", "USER")]
    for turns, text in ((history, ""), (history[::-1], "AGENT")):
        scripted.says("COMPLETED", history=turns)
        assert (await agent.send("work")).text == text
    scripted.reply = {"task": "nonsense"}
    assert "no usable reply" in (await agent.as_tool()("work"))["error"]


async def test_a_sign_in_that_is_done_elsewhere_withdraws_the_question(call, stock):
    task = await (await call(RemoteAgent(stock.url), "sign-in")).until("job:question")
    assert task.questions["job:question"].auth
    stock.gate.open()
    assert (await task.until("completed")).result == "did sign-in"


async def test_a_declined_question_cancels_the_remote_task(call, stock):
    task = await (await call(RemoteAgent(stock.url), "ask")).until("job:question")
    await task.decline("job:question")
    assert (task.state, stock.canceled) == ("failed", list(stock.tasks))


async def test_typed_questions_and_approvals_go_up(call, site):
    agent = RemoteAgent(f"{site.url}/a2a", token="ann-token")
    task = await (await call(agent, {}, skill="pack")).until("job:parcel", "job:rush")
    assert task.questions["job:parcel"].schema["properties"]["size"]["enum"] == ["small", "large"]
    await task.answer("job:rush", "yes")
    await task.answer("job:parcel", {"size": "small", "weight": 2**60})
    expected = f'[{{"labels": [], "size": "small", "weight": "{2**60}"}}, true]'
    assert (await task.until("completed")).result == expected

    task = await (await call(agent, {}, skill="pay")).until("job:small", "job:large")
    assert task.questions["job:large"].approval.details == {"amount": 500}
    await task.approve("job:small")
    await task.deny("job:large", "Too much")
    assert (await task.until("completed")).result == '["paid 5", "ann: Too much"]'


async def test_an_answer_that_the_agent_refuses_is_asked_for_again(call, stock):
    task = await (await call(RemoteAgent(stock.url), "ask")).until("job:question")
    stock.faults["SendMessage"] = [400]
    await task.answer("job:question", "one")
    assert "HTTP 400" in (await task.until("job:question~2")).questions["job:question~2"].prompt


async def test_files_go_both_ways(call, site):
    async def then(ctx, result):
        return [result.data[0], result.files[0].data.hex()]

    agent = RemoteAgent(f"{site.url}/a2a/measure", token="ann-token")
    task = await call(agent, RemoteFile("a.bin", "x/y", b"\xff\x00"), then)
    assert (await task.until("completed")).result == [["a.bin", "x/y", 2], "ff00"]


@pytest.mark.parametrize("how", ["cancel", "call's timeout", "task's timeout"])
async def test_a_stop_is_passed_down(call, stock, how):
    limits = {"call's timeout": {"timeout": 30}, "task's timeout": {"task_timeout": 30}}.get(how, {})
    task = await call(RemoteAgent(stock.url), "work", **limits)
    await stock.gate.reached.wait()
    await (task.cancel() if how == "cancel" else task.harness.advance(30))
    assert task.state == {"cancel": "canceled", "call's timeout": "completed", "task's timeout": "failed"}[how]
    assert stock.canceled == list(stock.tasks)
    assert dict(stock.messages[0].metadata) == ({"timeoutMs": pytest.approx(35_000, abs=10)} if limits else {})


async def test_a_cancel_after_the_call_is_over_needs_no_agent(call, stock):
    stock.gate.open()
    task = await call(RemoteAgent(stock.url), "work", lambda ctx, _: ctx.ask("later", "And now?"))
    await (await task.until("later")).cancel()
    assert (task.state, stock.count("CancelTask")) == ("canceled", 0)


async def test_a_lost_reply_is_looked_for_and_not_sent_again(call, stock):
    stock.faults = {"SendMessage": ["lose reply"], "ListTasks": [403, 503]}
    stock.gate.open()
    task = await call(RemoteAgent(stock.url), "work")
    assert (await task.until("completed")).result == "did work"
    assert (stock.count("SendMessage"), stock.count("ListTasks")) == (1, 3)


async def test_a_send_in_doubt_blocks_until_an_operator_knows(call, stock):
    stock.faults["SendMessage"] = [502]
    stock.gate.open()
    task = await (await call(RemoteAgent(stock.url, retry=Retry(2)), "work")).until("blocked")
    assert stock.count("SendMessage") == 1
    await task.resolve("job", ActionFailed("It never arrived."))
    assert (await task.until("completed")).result == "did work"

    stock.faults = {"SendMessage": ["lose reply"], "ListTasks": [404]}
    task = await (await call(RemoteAgent(stock.url, retry=Retry(2)), "work more")).until("blocked")
    await task.resolve("job", Done({"task_id": list(stock.tasks)[-1]}))
    assert (await task.until("completed")).result == "did work more"


async def test_an_agent_that_deduplicates_gets_the_same_message_again(call, site, monkeypatch):
    start, sent = site.gateway.start, []

    async def lose_first_reply(identity, request, **options):
        sent.append(view := await start(identity, request, **options))
        if len(sent) == 1:
            raise OSError
        return view

    monkeypatch.setattr(site.gateway, "start", lose_first_reply)
    task = await call(RemoteAgent(site.url, token="ann-token"), "hi", timeout=600)
    assert (await task.until("completed")).result == "hi"
    assert [view.key for view in sent] == [sent[0].key] * 2


async def test_it_rides_out_an_agent_that_is_down_or_busy(call, stock):
    stock.faults = {"card": [503, 503], "SendMessage": [429, 429], "GetTask": [500, 401, 502]}
    stock.gate.open()
    assert (await (await call(RemoteAgent(stock.url), "work")).until("completed")).result == "did work"
    assert len(stock.messages) == 1


async def test_what_cannot_get_better_fails_and_says_why(call, stock, site):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        nobody = RemoteAgent(f"http://127.0.0.1:{closed.getsockname()[1]}", retry=Retry(2))
        assert "No card" in (await (await call(nobody, "work")).until("failed")).problem
    assert "HTTP 401" in (await call(RemoteAgent(site.url, token="wrong"), "hi")).problem
    assert "count" in (await call(RemoteAgent(site.url, token="ann-token"), {}, skill="order")).problem
    assert "404" in (await call(RemoteAgent(f"{site.url}/a2a/ecko"), "hi")).problem
    task = await call(RemoteAgent(stock.url), "work")
    stock.forget()
    assert "no longer has the task" in (await task.until(State.FAILED)).problem


async def test_credentials_stay_with_the_configured_origin(call, stock, stack):
    async def fresh():
        return {"X-Key": "MARKER"}

    elsewhere = await Stock().start(stack)
    stock.card.supported_interfaces[0].url = f"{elsewhere.url}/rpc"
    assert (await call(RemoteAgent(stock.url, headers=fresh), "hello")).result == "hi"
    assert [it.get("x-key") for _, it in stock.requests + elsewhere.requests] == ["MARKER", None]


async def test_a_card_is_used_only_if_its_signature_holds(stock):
    key = "k" * 32

    def agent(key):
        return RemoteAgent(stock.url, verify=create_signature_verifier(lambda kid, jku: key, ["HS256"]))

    with pytest.raises(RemoteFailed, match="signature"):
        await agent(key).send("hello")
    stock.card.CopyFrom(
        create_agent_card_signer(key, {"alg": "HS256", "kid": "1", "jku": None, "typ": "JOSE"})(stock.card)
    )
    with pytest.raises(RemoteFailed, match="signature"):
        await agent("x" * 32).send("hello")
    assert not stock.messages
    assert (await agent(key).send("hello")).text == "hi"


@pytest.mark.parametrize(
    "options",
    [
        {"url": "agents.example"},
        {"url": "https://ann:MARKER@agents.example"},
        {"url": "https://agents.example?key=MARKER"},
        {"token": "MARKER\nmore"},
        {"poll_seconds": 0},
    ],
)
def test_a_wrong_set_up_is_refused_without_quoting_a_secret(options):
    with pytest.raises(SetupError) as refusal:
        RemoteAgent(**{"url": "https://agents.example", **options})
    assert "MARKER" not in str(refusal.value)


def test_an_agents_schema_loses_what_could_fetch_loop_or_hang():
    loop = {"anyOf": [{"$ref": "#/$defs/loop"}] * 9}
    fields = {"a": {"$ref": "http://127.0.0.1:1/"}, "b": {"type": "string", "pattern": "(a+)+$"}, "c": loop}
    tamed = tame({"properties": fields, "$defs": {"loop": loop}})
    assert (tamed["properties"]["a"], tamed["properties"]["b"]) == ({}, {"type": "string"})
    assert "$ref" not in str(tamed)
    assert len(str(tamed)) < 10_000
    assert tame({"type": 7}) == {}
