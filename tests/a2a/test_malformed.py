"""A good request for each method, spoiled at random. None may get an internal error, or leave one in the log."""

import asyncio
import copy
import json
import logging
import random
from urllib.parse import quote

import grpc
import pytest
from a2a.compat.v0_3 import a2a_v0_3_pb2
from a2a.types import a2a_pb2
from google.protobuf import message_factory
from google.protobuf.json_format import ParseDict, ParseError

from durabridge import Message
from durabridge_a2a import A2ABridge
from tests.clients import sse_frames
from tests.shop import add_tasks
from tests.support import ANN, PATIENCE

NAN, HUGE = float("nan"), 10**400
ODD = [
    None, True, 0, -1, 1.5, 2**31, 2**53, 2**64, -(2**63), 1e308, HUGE, NAN, "", " ", "x", "\0", "\ud800", "é☃",
    "%zz", "../..", "a\r\nb: c", "x" * 9000, "NaN", "-1", "9" * 30, "====", "/w==", "http://[",
    "https://a.example:99999", "tasks//x",
    "0001-01-01T00:00:00Z", "9999-12-31T23:59:59Z", '{"text": "\\ud800"}', '{"count": NaN}', "ROLE_AGENT", "agent",
    [], [[]], [None], [{}], [1, "a"], {}, {"": None}, {"\ud800": 1}, {"kind": "answers", "answers": {"name": None}},
    {"kind": "tool-approval-response", "decisions": [1]}, {"data_part_compat": True}, {"is_user_input": True},
    json.loads('{"a":' * 31 + "1" + "}" * 31), json.loads("[" * 55 + "]" * 55),
]  # fmt: skip
HOOK = {"id": "c", "url": "https://hooks.example/a", "token": "t"}
META = {"skillId": "whole", "timeoutMs": 60_000}


def sends(key):
    """The parameters of a send in 1.0, in 0.3's JSON-RPC, and in 0.3's protobuf. Half of them answer a question."""
    for fields in ({"metadata": META, "contextId": "c"}, {"metadata": {"skillId": "order"}}, {"taskId": key}):
        many = "contextId" in fields
        head = {"messageId": "fresh", "extensions": ["urn:x"], **fields}
        options = {"acceptedOutputModes": ["text/plain"], "historyLength": 1}
        parts = [
            {"data": {"count": 1}, "metadata": {"a": 1}},
            {"text": "a"},
            {"raw": "YQ==", "filename": "f", "mediaType": "a/b"},
        ]
        old = [{"kind": "data", "data": {"count": 1}, "metadata": {"a": 1}}, {"kind": "text", "text": "a"},
               {"kind": "file", "file": {"bytes": "YQ==", "name": "f", "mimeType": "a/b"}}]  # fmt: skip
        proto = [
            {"data": {"data": {"count": 1}}, "metadata": {"a": 1}},
            {"text": "a"},
            {"file": {"fileWithBytes": "WVE9PQ=="}},
        ]
        hook = HOOK | {"authentication": {"scheme": "Bearer", "schemes": ["Bearer"], "credentials": "s"}}
        count = 3 if many else 1
        yield (
            {"message": head | {"role": "ROLE_USER", "parts": parts[:count]}, "metadata": {"b": 2},
             "configuration": options | {"taskPushNotificationConfig": hook}},
            {"message": head | {"role": "user", "kind": "message", "parts": old[:count]}, "metadata": {"b": 2},
             "configuration": options | {"pushNotificationConfig": hook}},
            {"message": head | {"role": "ROLE_USER", "content": proto[:count]}, "metadata": {"b": 2},
             "configuration": options | {"pushNotification": hook}},
        )  # fmt: skip


def methods(key, ended):
    """For each binding and version: a method's name or path, and good parameters."""
    new, old, proto = zip(*sends(key), strict=True)
    read, config = {"id": key, "historyLength": 1}, {"taskId": key, "id": "c"}
    listing = {"contextId": "c", "status": "TASK_STATE_WORKING", "pageSize": 2, "pageToken": "", "historyLength": 1,
               "statusTimestampAfter": "2020-01-01T00:00:00Z", "includeArtifacts": True}  # fmt: skip
    over, named = {"id": ended, "metadata": {"a": 1}}, {"name": f"tasks/{key}/pushNotificationConfigs/c"}
    create = {"parent": f"tasks/{key}", "configId": "c", "config": named | {"pushNotificationConfig": HOOK}}
    current = [
        *((name, it) for name in ("SendMessage", "SendStreamingMessage") for it in new),
        ("GetTask", read), ("ListTasks", listing), ("CancelTask", over), ("SubscribeToTask", {"id": ended}),
        ("CreateTaskPushNotificationConfig", config | HOOK), ("GetTaskPushNotificationConfig", config),
        ("ListTaskPushNotificationConfigs", {"taskId": key, "pageSize": 1, "pageToken": "a"}),
        ("DeleteTaskPushNotificationConfig", config), ("GetExtendedAgentCard", {"tenant": "t"}),
    ]  # fmt: skip
    chosen, push = {"id": key, "pushNotificationConfigId": "c", "metadata": {"a": 1}}, "tasks/pushNotificationConfig"
    configs = "tasks/{id}/pushNotificationConfigs"

    def paths(sent, hook):
        return [
            *((f"POST message:{verb}", it) for verb in ("send", "stream") for it in sent),
            ("GET tasks/{id}", read), ("POST tasks/{id}:cancel", over), ("POST tasks/{id}:subscribe", over),
            (f"POST {configs}", hook | {"id": key}), (f"GET {configs}", {"id": key, "pageSize": 1}),
            *((f"{verb} {configs}/{{config}}", {"id": key, "config": "c"}) for verb in ("GET", "DELETE")),
        ]  # fmt: skip

    return {
        ("JSONRPC", "1.0"): current,
        ("JSONRPC", "0.3"): [
            *((f"message/{verb}", it) for verb in ("send", "stream") for it in old),
            ("tasks/get", read), ("tasks/cancel", over), ("tasks/resubscribe", over),
            (f"{push}/set", {"taskId": key, "pushNotificationConfig": HOOK}),
            *((f"{push}/{verb}", chosen) for verb in ("get", "list", "delete")),
            ("agent/getAuthenticatedExtendedCard", {"a": 1}),
        ],
        ("HTTP+JSON", "1.0"): [*paths(new, HOOK), ("GET tasks", listing), ("GET extendedAgentCard", {"a": 1})],
        ("HTTP+JSON", "0.3"): [*paths(proto, create), ("GET card", {"a": 1})],
        ("GRPC", "1.0"): current,
        ("GRPC", "0.3"): [
            *((name, it) for name in ("SendMessage", "SendStreamingMessage") for it in proto),
            ("GetTask", {"name": f"tasks/{key}", "historyLength": 1}),
            *((name, {"name": f"tasks/{ended}"}) for name in ("CancelTask", "TaskSubscription")),
            ("CreateTaskPushNotificationConfig", create),
            ("ListTaskPushNotificationConfig", {"parent": f"tasks/{key}"}),
            *((f"{verb}TaskPushNotificationConfig", named) for verb in ("Get", "Delete")), ("GetAgentCard", {"a": 1}),
        ],
    }  # fmt: skip


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


def spoil(document, dice):
    document = json.loads(json.dumps(document).replace("fresh", str(dice.random())))
    for _ in range(dice.choice([1, 1, 2])):
        if found := list(places(document)):
            parent, key = dice.choice(found)
            if dice.random() < 0.15:
                del parent[key]
            else:
                parent[key] = copy.deepcopy(dice.choice(ODD))
    return document


def garble(data, dice):
    """Now and then, the bytes too."""
    if dice.random() < 0.85:
        return data
    at = dice.randrange(len(data) + 1)
    return data[:at] + dice.randbytes(dice.randrange(3)) + data[at + dice.choice([1, 2, 9999]) :]


def escaped(value):
    return quote(str(value).encode(errors="surrogatepass"), safe="")


async def over_http(http, url, binding, version, name, params, dice):
    """Returns what was sent, and the errors that were the server's."""
    if binding == "JSONRPC":
        verb, document = "POST", spoil({"jsonrpc": "2.0", "id": 1, "method": name, "params": params}, dice)
    else:
        (verb, path), document = name.split(), spoil(params, dice)
        path = path.format(id=escaped(document.pop("id", "x")), config=escaped(document.get("config")))
        query = "&".join(f"{key}={escaped(it)}" for key, it in document.items() if verb != "POST")
        url = f"{url}{'/v1' if version == '0.3' else ''}/{path}?{query}"[:30_000]
    body = garble(json.dumps(document).encode(), dice) if verb == "POST" else b""
    claimed = dice.choice(["1.0", "0.3", "2", "0.x", "9" * 5000]) if dice.random() < 0.1 else version
    headers = {"A2A-Version": claimed, "Content-Type": "application/json"}
    try:
        response = await asyncio.wait_for(http.request(verb, url, content=body, headers=headers), PATIENCE)
    except TimeoutError:
        return (url, body), ["No reply"]
    if response.headers.get("content-type", "").startswith("text/event-stream"):
        replies = [frame["data"] for frame in sse_frames(response.text) if "data" in frame]
    else:
        replies = [response.json()] if response.content else []
    found = [it["error"] for it in replies if "error" in it]
    return (url, body), [it for it in found if not isinstance(it, dict) or it["code"] in (500, -32603)]


async def over_grpc(channel, version, name, params, dice):
    service = (a2a_pb2 if version == "1.0" else a2a_v0_3_pb2).DESCRIPTOR.services_by_name["A2AService"]
    kind = message_factory.GetMessageClass(service.methods_by_name[name].input_type)
    while True:  # until the spoiling is one that protobuf can carry
        try:
            body = garble(ParseDict(spoil(params, dice), kind(), ignore_unknown_fields=True).SerializeToString(), dice)
            break
        except (ParseError, ValueError, TypeError, OverflowError, SystemError):
            continue
    try:
        call = channel.unary_stream(f"/{service.full_name}/{name}")
        async for _ in call(body, metadata=[("a2a-version", version)], timeout=PATIENCE):
            pass
    except grpc.RpcError as error:
        expected = ("INVALID_ARGUMENT", "NOT_FOUND", "FAILED_PRECONDITION")
        return body, [] if error.code().name in expected else [error]
    return body, []


async def anybody(credentials, audience):
    return ANN


@pytest.mark.filterwarnings("ignore:Bool value:FutureWarning")
@pytest.mark.parametrize("rounds", [2, pytest.param(40, marks=[pytest.mark.install, pytest.mark.timeout(600)])])
async def test_no_malformed_request_is_an_internal_error(make_app, serve, gate, http, stack, caplog, rounds):
    app = add_tasks(make_app(auth=anybody, bridges=[A2ABridge(grpc_port=0)], max_subscriptions=10_000), gate)

    @app.task
    async def whole(ctx, message: Message, count: int = 0) -> str:
        return message.text

    site = await serve(app)
    site.supervisor.outbox.sinks = {}  # nothing is to be dialled
    channel = await stack.enter_async_context(grpc.aio.insecure_channel(site.running.service.paths["A2A gRPC"]))
    await site.result(ended := await site.start("echo", text="hi"))
    dice, faults = random.Random(rounds), []
    for _ in range(rounds):
        await site.asked(key := await site.start("interview"), "name")
        for (binding, version), calls in methods(key, ended).items():
            for name, params in calls:
                caplog.clear()
                if binding == "GRPC":
                    sent, errors = await over_grpc(channel, version, name, params, dice)
                else:
                    sent, errors = await over_http(http, f"{site.url}/a2a", binding, version, name, params, dice)
                logged = [it.getMessage() for it in caplog.records if it.levelno >= logging.ERROR]
                if errors or logged:
                    faults.append(f"{binding} {version} {name} {errors!s:.300} {caplog.text[-300:]!r} {sent!r:.700}")
    assert not faults, "\n".join(faults)
