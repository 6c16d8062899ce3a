import asyncio
import json

import pytest
from a2a import types as a2a
from a2a.utils import errors
from google.protobuf.json_format import MessageToDict

from durabridge import Host, Refused, State
from durabridge.contract import Query
from tests.clients import TaskState, a2a_client, a2a_rpc, assemble, http_client, message, reply_of, request, send
from tests.conftest import ON_REDIS_TOO
from tests.shop import add_tasks
from tests.support import ANN, Outage

AT_ONCE = {"returnImmediately": True}


@pytest.fixture
async def client(site, stack):
    return await stack.enter_async_context(a2a_client(site.url))


async def test_the_card_is_public_and_describes_the_app(site):
    async with http_client(token=None) as http:
        card = (await http.get(f"{site.url}/.well-known/agent-card.json")).json()
        one = (await http.get(f"{site.url}/a2a/order/.well-known/agent-card.json")).json()
        unknown = await http.get(f"{site.url}/a2a/nope/.well-known/agent-card.json")
    assert (card["name"], card["description"]) == ("test", "A shop.")
    assert card["supportedInterfaces"][0]["url"] == f"{site.url}/a2a"
    assert (card["skills"][0]["id"], card["skills"][0]["description"]) == ("echo", "Say it back.")
    assert card["securitySchemes"]["bearer"]["httpAuthSecurityScheme"]["scheme"] == "Bearer"
    assert [skill["id"] for skill in one["skills"]] == ["order"]
    assert unknown.status_code == 404


async def test_a_blocking_send_returns_the_finished_task(client):
    task = await send(client, "hi\n☃", contextId="chat")
    assert (task.status.state, task.context_id, reply_of(task)) == (TaskState.TASK_STATE_COMPLETED, "chat", "hi\n☃")
    assert [it.parts[0].text for it in task.history] == ["hi\n☃"]
    assert await client.get_task(a2a.GetTaskRequest(id=task.id)) == task
    assert not (await client.get_task(a2a.GetTaskRequest(id=task.id, history_length=0))).history


async def test_a_task_is_chosen_by_metadata_or_by_url(site, client):
    task = await send(client, {"count": 3}, skill="order")
    assert reply_of(task) == {"count": 3, "price": 1.5}
    [file] = task.artifacts[0].parts
    assert (file.filename, file.raw, file.media_type) == ("receipt.bin", b"\xff\x00", "application/octet-stream")
    async with a2a_client(f"{site.url}/a2a/order") as own:
        assert reply_of(await send(own, "Please", {"count": 2}, {"price": 4})) == {"count": 2, "price": 4}
        assert reply_of(await send(own, '{"count": 5}'))["count"] == 5


async def test_integers_are_never_rounded(client):
    assert reply_of(await send(client, {"value": [42, 0.5]}, skill="anything")) == "[42, 0.5]"
    task = await send(client, {"count": str(2**53 + 1), "price": 6.02e23}, skill="order")
    assert reply_of(task) == {"count": str(2**53 + 1), "price": 6.02e23}
    for skill, arguments in (("order", {"count": 2**53 + 1}), ("anything", {"value": {"id": [-(2**60) - 1]}})):
        with pytest.raises(errors.InvalidParamsError, match="Send it as a string"):
            await send(client, arguments, skill=skill)


async def test_a_send_can_return_at_once_and_be_followed_by_several_subscribers(site, client, gate):
    task = await send(client, "go", skill="slow", configuration=AT_ONCE)
    assert task.status.state in (TaskState.TASK_STATE_SUBMITTED, TaskState.TASK_STATE_WORKING)
    await site.streamed(task.id, "Hello, ")
    async with a2a_client(site.url, streaming=True) as streaming:
        streams = [streaming.subscribe(a2a.SubscribeToTaskRequest(id=task.id)) for _ in range(2)]
        firsts = [await anext(stream) for stream in streams]
        gate.open()
        seen = [[first, *[it async for it in stream]] for first, stream in zip(firsts, streams, strict=True)]
        with pytest.raises(errors.UnsupportedOperationError):
            await anext(streaming.subscribe(a2a.SubscribeToTaskRequest(id=task.id)))
    assert seen[0] == seen[1]
    assert firsts[0].task.status.message.parts[0].text == "Thinking"
    assert assemble(seen[0]) == "Hello, world"
    assert seen[0][-2].artifact_update.last_chunk
    assert seen[0][-1].status_update.status.state == TaskState.TASK_STATE_COMPLETED


async def test_a_stream_carries_the_reply_as_it_is_written(site, gate):
    seen = []
    async with a2a_client(site.url, streaming=True) as client:
        async for response in client.send_message(request("go", skill="slow")):
            seen.append(response)
            if assemble(seen) == "Hello, ":
                gate.open()
        assert assemble(seen) == reply_of(await client.get_task(a2a.GetTaskRequest(id=seen[0].task.id)))
    assert assemble(seen) == "Hello, world"


@ON_REDIS_TOO
async def test_a_dropped_stream_does_not_stop_the_task(site, gate):
    async with a2a_client(site.url, streaming=True) as client:
        stream = client.send_message(request("go", skill="slow"))
        key = (await anext(stream)).task.id
        await stream.aclose()
    gate.open()
    assert await site.result(key) == "Hello, world"


@pytest.mark.parametrize("streaming", [False, True])
async def test_text_answers_the_open_question(site, streaming):
    async def turn(*parts, **fields):
        responses = [it async for it in client.send_message(request(*parts, **fields))]
        last = responses[-1]
        return responses[0].task.id, last.task.status if last.HasField("task") else last.status_update.status

    async with a2a_client(site.url, streaming=streaming) as client:
        key, status = await turn("go", skill="interview")
        assert (status.state, status.message.parts[0].text) == (TaskState.TASK_STATE_INPUT_REQUIRED, "Your name?")
        for _ in range(2):  # the repeat must not become the age
            _, status = await turn("7", taskId=key, messageId="name")
            assert status.message.parts[0].text == "Your age?"
        with pytest.raises(errors.InvalidParamsError, match="integer"):
            await turn("old", taskId=key)
        with pytest.raises(errors.InvalidParamsError, match="contextId"):
            await turn("30", taskId=key, contextId="another")
        _, status = await turn("30", taskId=key)
        assert status.state == TaskState.TASK_STATE_COMPLETED
        with pytest.raises(errors.UnsupportedOperationError, match="completed"):
            await turn("more", taskId=key)
    assert await site.result(key) == "7 is 30"


async def test_several_questions_are_answered_by_id(client):
    task = await send(client, "go", skill="pack")
    listed = MessageToDict(task.status.message.parts[1].data)["questions"]
    assert [(it["id"], it["schema"]["type"]) for it in listed] == [("parcel", "object"), ("rush", "boolean")]
    with pytest.raises(errors.InvalidParamsError, match="parcel, rush"):
        await send(client, "yes", taskId=task.id)
    task = await send(client, {"kind": "answers", "answers": {"rush": True}}, taskId=task.id)
    assert task.status.message.parts[0].text == "What parcel?"
    task = await send(client, {"size": "large", "weight": 3}, taskId=task.id)
    assert reply_of(task) == [{"size": "large", "weight": 3, "labels": []}, True]


async def test_a_running_task_takes_no_message_and_can_be_canceled(client, gate):
    task = await send(client, "go", skill="slow", configuration=AT_ONCE)
    await gate.reached.wait()
    with pytest.raises(errors.UnsupportedOperationError, match="not waiting"):
        await send(client, "faster", taskId=task.id)
    assert (await client.cancel_task(a2a.CancelTaskRequest(id=task.id))).status.state == TaskState.TASK_STATE_CANCELED
    with pytest.raises(errors.TaskNotCancelableError):
        await client.cancel_task(a2a.CancelTaskRequest(id=task.id))


async def test_a_cancel_that_takes_time_reports_the_truth(make_app, serve, gate):
    app, stopping = make_app(cancel_wait_seconds=0.01), asyncio.Event()

    @app.task
    async def stubborn(ctx):
        try:
            await gate()
        finally:
            await stopping.wait()

    site = await serve(app)
    async with a2a_client(site.url) as client:
        task = await send(client, "go", configuration=AT_ONCE)
        await gate.reached.wait()
        task = await client.cancel_task(a2a.CancelTaskRequest(id=task.id))
    assert task.status.state == TaskState.TASK_STATE_WORKING
    stopping.set()
    await site.gateway.wait((await site.supervisor.get(task.id)).owner, task.id, lambda _: False)
    assert (await site.supervisor.get(task.id)).status.state == State.CANCELED


@pytest.mark.parametrize(
    ("how", "state", "text"),
    [
        ("public", TaskState.TASK_STATE_FAILED, "Out of stock."),
        ("reject", TaskState.TASK_STATE_REJECTED, "Not my job."),
        ("private", TaskState.TASK_STATE_FAILED, "Internal error"),
    ],
)
async def test_failures(client, how, state, text):
    task = await send(client, how, skill="fail")
    assert (task.status.state, task.status.message.parts[0].text) == (state, text)


async def test_a_message_id_makes_one_task(site, client):
    first, second = [await send(client, "hi", messageId="once") for _ in range(2)]
    assert first == second
    with pytest.raises(errors.InvalidParamsError, match="other content"):
        await send(client, "bye", messageId="once")
    async with a2a_client(site.url, "other-ann-token") as other:
        assert (await send(other, "hi", messageId="once")).id != first.id


@pytest.mark.parametrize("token", ["bob-token", "other-ann-token"])
async def test_a_stranger_gets_the_answer_for_an_unknown_id(site, client, token):
    key = (await send(client, "go", skill="interview")).id
    async with http_client(token) as http:
        for method in ("GetTask", "CancelTask", "SubscribeToTask", "SendMessage", "SendStreamingMessage"):
            theirs, unknown = [
                await a2a_rpc(http, site.url, method, {"id": id, "message": message("x", taskId=id)})
                for id in (key, "unknown")
            ]
            assert theirs.json() == unknown.json()
            assert theirs.json()["error"]["code"] == -32001


@pytest.mark.parametrize("method", ["SendMessage", "SendStreamingMessage"])
async def test_bad_input_is_named_and_nothing_is_stored(site, http, caplog, method):
    cases = [
        (message("x", skill="nope"), -32602, "no task named 'nope'. This server has: echo, order"),
        (message({"count": "many"}, skill="order"), -32602, "count: Input should be a valid integer"),
        (message({"text": 5}), -32602, "text: Input should be a valid string"),
        (message("three", skill="order"), -32602, "(count, price) in a data part"),
        (message([1]), -32602, "must be an object"),
        (message({"text": "a"}, {"text": "b"}), -32602, "two data parts"),
        (message(parts=[{}]), -32602, "empty"),
        (message(parts=[]), -32602, "parts"),
        (message(parts="text"), -32602, "parts"),
        (message("x", messageId=""), -32602, "message_id"),
        (message("x", role="ROLE_AGENT"), -32602, "ROLE_USER"),
    ]
    for bad, code, cause in cases:
        response = await a2a_rpc(http, site.url, method, {"message": bad})
        assert response.json()["error"]["code"] == code
        assert cause in response.text
    broken = (
        await http.post(f"{site.url}/a2a", content=b'{"jsonrpc": ', headers={"Content-Type": "application/json"})
    ).json()
    assert broken["error"]["code"] == -32700
    assert "line 1 column" in broken["error"]["message"]
    assert not (await site.supervisor.list(ANN, Query())).items
    assert "Traceback" not in caplog.text


@ON_REDIS_TOO
async def test_a_failing_store_acknowledges_nothing(site, client):
    outage = Outage(site.store)
    with pytest.raises(errors.InternalError, match="Try again"):
        await send(client, "hi", messageId="once")
    outage.end()
    assert reply_of(await send(client, "hi", messageId="once")) == "hi"


async def test_a_hosts_refusal_is_public_and_its_exception_is_not(make_app, serve, gate, http):
    class Policy(Host):
        async def admit(self, identity, request):
            raise Refused("Closed today.") if request.arguments["text"] == "refuse" else KeyError("MARKER")

    site = await serve(add_tasks(make_app(host=Policy), gate))
    for method in ("SendMessage", "SendStreamingMessage"):
        assert "Closed today." in (await a2a_rpc(http, site.url, method, {"message": message("refuse")})).text
        broken = await a2a_rpc(http, site.url, method, {"message": message("break")})
        assert broken.json()["error"]["code"] == -32603
        assert "MARKER" not in broken.text


def decide(default=None, **decisions):
    return {"kind": "tool-approval-response", "decisions": decisions, "defaultDecision": default}


async def test_approvals_are_decided_by_id_and_the_undecided_keep_waiting(client):
    task = await send(client, {}, skill="pay")
    assert MessageToDict(task.status.message.parts[1].data) == {
        "kind": "tool-approval-request",
        "approvals": [
            {"toolCallId": "small", "toolName": "small", "description": "Pay 5?", "arguments": {"amount": 5}},
            {"toolCallId": "large", "toolName": "large", "description": "Pay 500?", "arguments": {"amount": 500}},
        ],
    }
    for bad in (decide(small={"approved": "perhaps"}), decide(small={}), decide(True, larg={"approved": False})):
        with pytest.raises(errors.InvalidParamsError):
            await send(client, bad, taskId=task.id)
    task = await send(client, decide(small={"approved": True}), taskId=task.id)
    assert task.status.message.parts[0].text == "Pay 500?"
    task = await send(client, decide(large={"approved": False, "reason": "Too much"}), taskId=task.id)
    assert reply_of(task) == ["paid 5", "ann: Too much"]


@pytest.mark.parametrize(
    ("reply", "result"),
    [
        (decide({"approved": True}, large={"approved": False, "reason": None}), ["paid 5", "ann: "]),
        (decide(False), ["ann: ", "ann: "]),
        ("yes, but later", ["ann: yes, but later"] * 2),
    ],
)
async def test_a_default_decision_covers_the_rest_and_text_declines(client, reply, result):
    task = await send(client, {}, skill="pay")
    assert reply_of(await send(client, reply, taskId=task.id)) == result


async def test_data_too_deep_for_protobuf_goes_as_json_text(app, serve):
    @app.task
    async def nest(ctx, levels: int):
        return json.loads('{"a":' * levels + "1" + "}" * levels)

    async with a2a_client((await serve(app)).url, streaming=True) as client:
        for levels, kind in ((28, "data"), (60, "text")):
            first, *_ = [it async for it in client.send_message(request({"levels": levels}))]
            task = await client.get_task(a2a.GetTaskRequest(id=first.task.id))
            assert task.status.state == TaskState.TASK_STATE_COMPLETED
            assert task.artifacts[0].parts[0].WhichOneof("content") == kind
