"""Both versions on all three transports, and HTTP manners."""

import socket

import grpc
import pytest
from a2a import types as a2a
from a2a.client import A2AClientError
from a2a.types import a2a_pb2_grpc
from a2a.utils import errors

from durabridge import SetupError, StaticTokens
from durabridge.contract import Query
from durabridge_a2a import A2ABridge
from tests.a2a.ways import EVERY_WAY, ping_often
from tests.clients import (
    TaskState,
    a2a_client,
    a2a_rpc_03,
    assemble,
    message,
    message_03,
    reply_of,
    request,
    send,
    sse_frames,
    validate,
)
from tests.shop import add_tasks
from tests.support import ANN, TOKENS, eventually


@pytest.fixture
async def site(make_app, serve, gate):
    app = make_app(auth=StaticTokens(tokens := dict(TOKENS)), bridges=[A2ABridge(grpc_port=0)])
    site = await serve(add_tasks(app, gate))
    site.tokens = tokens
    return site


@EVERY_WAY
async def test_turns_reads_and_cancels(site, way):
    async with a2a_client(site.url, **way) as client:
        task = await send(client, "go", skill="interview")
        for answer in ("Ann", "30"):
            assert task.status.state == TaskState.TASK_STATE_INPUT_REQUIRED
            task = await send(client, answer, taskId=task.id)
        assert reply_of(await client.get_task(a2a.GetTaskRequest(id=task.id))) == "Ann is 30"
        latest = await client.get_task(a2a.GetTaskRequest(id=task.id, history_length=2))
        assert [it.parts[0].text for it in latest.history] == ["Your age?", "30"]
        waiting = await send(client, "go", skill="sign_in")
        assert waiting.status.state == TaskState.TASK_STATE_AUTH_REQUIRED
        assert (
            await client.cancel_task(a2a.CancelTaskRequest(id=waiting.id))
        ).status.state == TaskState.TASK_STATE_CANCELED
        with pytest.raises(errors.A2AError, match=r"already canceled|400"):
            await client.cancel_task(a2a.CancelTaskRequest(id=waiting.id))


@EVERY_WAY
async def test_streams_and_subscriptions(site, gate, way):
    async with a2a_client(site.url, streaming=True, **way) as client:
        stream = client.send_message(request("go", skill="slow"))
        sent = [await anext(stream)]
        await site.streamed(sent[0].task.id, "Hello, ")
        subscription = client.subscribe(a2a.SubscribeToTaskRequest(id=sent[0].task.id))
        followed = [await anext(subscription)]
        gate.open()
        assert assemble(sent + [it async for it in stream]) == "Hello, world"
        assert assemble(followed + [it async for it in subscription]) == "Hello, world"


@EVERY_WAY
async def test_credentials_and_ownership_are_checked_alike(site, way):
    await site.asked(key := await site.start("interview"), "name")
    async with a2a_client(site.url, "bob-token", **way) as stranger, a2a_client(site.url, "wrong", **way) as nobody:
        with pytest.raises(errors.A2AError, match=r"(Task|Resource) not found"):
            await stranger.get_task(a2a.GetTaskRequest(id=key))
        with pytest.raises(A2AClientError, match=r"401|UNAUTHENTICATED"):
            await nobody.get_task(a2a.GetTaskRequest(id=key))


@EVERY_WAY
async def test_the_four_push_config_methods(site, way):
    async with a2a_client(site.url, **way) as client:
        await site.reaches(key := await site.start("slow"), "running")
        site.supervisor.outbox.sinks = {}  # nothing is to be dialled
        config = a2a.TaskPushNotificationConfig(task_id=key, id="one", url="https://hooks.example/a", token="t")
        assert await client.create_task_push_notification_config(config) == config
        assert (
            await client.get_task_push_notification_config(
                a2a.GetTaskPushNotificationConfigRequest(task_id=key, id="one")
            )
            == config
        )
        listing = a2a.ListTaskPushNotificationConfigsRequest(task_id=key)
        assert list((await client.list_task_push_notification_configs(listing)).configs) == [config]
        for _ in range(2):
            await client.delete_task_push_notification_config(
                a2a.DeleteTaskPushNotificationConfigRequest(task_id=key, id="one")
            )
        assert not (await client.list_task_push_notification_configs(listing)).configs


async def test_grpc_checks_the_version_the_size_and_access_throughout(make_app, serve, gate):
    welcome = True

    async def authenticate(credentials, audience):
        return ANN if welcome else None

    site = await serve(
        add_tasks(make_app(auth=authenticate, bridges=[A2ABridge(grpc_port=0)], max_body_bytes=1000), gate)
    )
    await site.asked(key := await site.start("interview"), "name")
    async with grpc.aio.insecure_channel(site.running.service.paths["A2A gRPC"]) as channel:
        stub, current = a2a_pb2_grpc.A2AServiceStub(channel), [("a2a-version", "1.0")]
        for metadata in ([], [("a2a-version", "2.0")]):
            with pytest.raises(grpc.RpcError, match=r"speaks A2A 1\.0"):
                await stub.GetTask(a2a.GetTaskRequest(id=key), metadata=metadata)
        with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
            await stub.SendMessage(request("x" * 2000), metadata=current)
        with pytest.raises(grpc.RpcError, match="status filter"):
            await stub.ListTasks(a2a.ListTasksRequest(status=99), metadata=current)
        stream = stub.SubscribeToTask(a2a.SubscribeToTaskRequest(id=key), metadata=current)
        await stream.read()
        welcome = False
        with pytest.raises(grpc.RpcError, match="UNAUTHENTICATED"):
            await stream.read()
    await eventually(lambda: not site.open_streams())


async def test_grpc_without_an_authenticator_is_for_direct_local_callers(make_app, serve, gate):
    with pytest.raises(SetupError, match="needs an authenticator"):
        await serve(make_app(bridges=[A2ABridge(grpc_port=0, grpc_host="0.0.0.0")]))
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(SetupError, match="in use"):
        await serve(make_app(bridges=[A2ABridge(grpc_port=taken.getsockname()[1])]))
    site = await serve(add_tasks(make_app(bridges=[A2ABridge(grpc_port=0)]), gate))
    async with grpc.aio.insecure_channel(site.running.service.paths["A2A gRPC"]) as channel:
        stub, current = a2a_pb2_grpc.A2AServiceStub(channel), [("a2a-version", "1.0")]
        assert reply_of((await stub.SendMessage(request("hi"), metadata=current)).task) == "hi"
        with pytest.raises(grpc.RpcError, match="through a proxy"):
            await stub.SendMessage(request("hi"), metadata=[*current, ("x-forwarded-for", "127.0.0.1")])


async def test_each_task_has_rest_routes_of_its_own(site):
    for version in ("1.0", "0.3"):
        async with a2a_client(f"{site.url}/a2a/order", binding="HTTP+JSON", version=version) as client:
            assert reply_of(await send(client, {"count": 2}))["count"] == 2


@pytest.mark.parametrize(
    ("body", "code"),
    [
        (b"", -32700),
        (b'{"a": NaN}', -32700),
        (b'{"jsonrpc": "2.0", "id": "\\ud800", "method": "GetTask"}', -32700),
        (b"\xff", -32700),
        (b"[]", -32600),
        (b'"text"', -32600),
        (b'{"id": 1, "method": "GetTask"}', -32600),
        (b'{"jsonrpc": "2.0", "id": 1}', -32600),
        (b'{"jsonrpc": "2.0", "id": {}, "method": "tasks/get"}', -32600),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": 5}', -32600),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "Nope"}', -32601),
        (
            b'{"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {"id": "x", "historyLength": 9999999999}}',
            -32602,
        ),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "tasks/get", "params": {}}', -32602),
        (b'{"jsonrpc": "2.0", "id": 1, "method": "GetTask", "params": {"id": "x"}}', -32009),
    ],
)
async def test_error_codes_of_bad_requests(site, http, caplog, body, code):
    response = await http.post(f"{site.url}/a2a", content=body, headers={"Content-Type": "application/json"})
    assert response.json()["error"]["code"] == code
    assert "Traceback" not in caplog.text


async def test_the_media_type_of_a2a_is_json_too(site, http):
    headers = {"Content-Type": "Application/A2A+JSON; charset=utf-8", "A2A-Version": "1.0"}
    assert (
        await http.post(f"{site.url}/a2a/message:send", json={"message": message("hi")}, headers=headers)
    ).is_success


async def test_a_notification_is_carried_out_and_answered_204(site, http):
    for method, sent, version in (
        ("SendMessage", message("go", skill="slow"), "1.0"),
        ("SendStreamingMessage", message("go", skill="slow"), "1.0"),
        ("message/send", message_03("go", "slow"), "0.3"),
        ("GetTask", None, "1.0"),
    ):
        body = {"jsonrpc": "2.0", "method": method, "params": {"message": sent}}
        response = await http.post(f"{site.url}/a2a", json=body, headers={"A2A-Version": version})
        assert (response.status_code, response.content) == (204, b"")
    assert len((await site.supervisor.list(ANN, Query())).items) == 3
    await eventually(lambda: not site.open_streams())


@pytest.mark.parametrize(
    ("path", "body", "version"),
    [
        (
            "",
            lambda it: {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "SendStreamingMessage",
                "params": {"message": message("go", skill=it)},
            },
            "1.0",
        ),
        (
            "",
            lambda it: {
                "jsonrpc": "2.0",
                "id": 1,
                "method": "message/stream",
                "params": {"message": message_03("go", it)},
            },
            "0.3",
        ),
        ("/message:stream", lambda it: {"message": message("go", skill=it)}, "1.0"),
        ("/v1/message:stream", lambda it: {"message": message(skill=it, content=[{"text": "go"}])}, "0.3"),
    ],
)
async def test_a_stream_has_keep_alives_and_a_refusal_is_not_a_stream(site, http, gate, path, body, version):
    url, headers = f"{ping_often(site).url}/a2a{path}", {"A2A-Version": version}
    refused = await http.post(url, json=body("nope"), headers=headers)
    assert "no task named" in refused.json()["error"]["message"]
    async with http.stream("POST", url, json=body("slow"), headers=headers) as response:
        async for line in response.aiter_lines():
            if line.startswith(": ping"):
                gate.open()


async def test_everything_sent_to_a_0_3_client_fits_the_official_schema(site, http):
    async def call(method, params, name):
        response = await a2a_rpc_03(http, site.url, method, params)
        streamed = response.headers["content-type"].startswith("text/event-stream")
        documents = [frame["data"] for frame in sse_frames(response.text)] if streamed else [response.json()]
        for document in documents:
            validate(document, "a2a-0.3.0.json", name)
        return [document.get("result") or document.get("error") for document in documents]

    for path in ("/.well-known/agent.json", "/a2a/measure/.well-known/agent-card.json"):
        validate((await http.get(site.url + path)).json(), "a2a-0.3.0.json", "AgentCard")
    stream = "SendStreamingMessageSuccessResponse"
    events = await call("message/stream", {"message": message_03("go", "interview")}, stream)
    key = events[0]["id"]
    assert [it["final"] for it in events[1:]] == [False] * (len(events) - 2) + [True]
    assert [it.get("final") for it in await call("tasks/resubscribe", {"id": key}, stream)] == [None, True]
    sent = {"message": message_03("Ann", taskId=key), "configuration": {"historyLength": 0}}
    assert "history" not in (await call("message/send", sent, "SendMessageSuccessResponse"))[0]
    assert "history" not in (await call("tasks/get", {"id": key, "historyLength": 0}, "GetTaskSuccessResponse"))[0]

    site.supervisor.outbox.sinks = {}  # nothing is to be dialled
    config = {"taskId": key, "pushNotificationConfig": {"url": "https://hooks.example", "id": "c"}}
    chosen = {"id": key, "pushNotificationConfigId": "c"}
    for verb, params in (("set", config), ("get", {"id": key}), ("list", {"id": key}), ("delete", chosen)):
        await call(
            f"tasks/pushNotificationConfig/{verb}", params, f"{verb.title()}TaskPushNotificationConfigSuccessResponse"
        )
    await call("tasks/cancel", {"id": key}, "CancelTaskSuccessResponse")
    for text, skill in (('{"count": 1}', "order"), ("{}", "pay"), ("go", "sign_in"), ("reject", "fail"), ("x", "fail")):
        await call("message/stream", {"message": message_03(text, skill)}, stream)
    failures = [
        ("tasks/cancel", {"id": key}),
        ("tasks/resubscribe", {"id": "x"}),
        ("agent/getAuthenticatedExtendedCard", {}),
    ]
    codes = [(await call(*failure, "JSONRPCErrorResponse"))[0]["code"] for failure in failures]
    assert codes == [-32002, -32001, -32007]
