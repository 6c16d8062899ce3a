"""What holds across all bridges: isolation, privacy, limits, and text that stays text."""

import asyncio
import json
import logging
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from durabridge import Admission, Approval, Host, Identity, Settings, State, StaticTokens
from durabridge.contract import Query
from tests.clients import a2a_rpc, accept, http_client, mcp_rpc, message, sse_frames
from tests.conftest import ON_REDIS_TOO
from tests.shop import add_tasks
from tests.support import ANN, TOKENS, eventually

A2A_METHODS = [
    "GetTask", "CancelTask", "SubscribeToTask", "SendMessage", "SendStreamingMessage",
    "CreateTaskPushNotificationConfig", "GetTaskPushNotificationConfig", "ListTaskPushNotificationConfigs",
    "DeleteTaskPushNotificationConfig",
]  # fmt: skip


async def every_operation(http, url, key, question="name"):
    """Each operation of each bridge that names a task: reads first, then answers, then cancels."""
    control = f"{url}/tasks/{key}"
    a2a = {"id": key, "taskId": key, "url": "https://hooks.example/a", "message": message("x", taskId=key)}
    mcp = {"taskId": key, "inputResponses": {question: accept(value="x")}}
    return [
        *[
            await http.get(control + path)
            for path in ("", "/view", "/events", "/events?follow=true", "/artifacts/reply")
        ],
        await mcp_rpc(http, url, "tasks/get", mcp),
        await http.post(f"{control}/questions/{question}", json={"value": "x"}),
        await mcp_rpc(http, url, "tasks/update", mcp),
        *[await a2a_rpc(http, url, method, a2a) for method in A2A_METHODS],
        await mcp_rpc(http, url, "tasks/cancel", mcp),
        await http.post(f"{control}/cancel"),
    ]


@pytest.mark.parametrize("token", ["bob-token", "other-ann-token"])
@ON_REDIS_TOO
async def test_every_operation_answers_a_stranger_as_for_an_unknown_id(site, token):
    key = await site.start("interview")
    before = await site.asked(key, "name")
    async with http_client(token) as http:
        theirs, unknown = [await every_operation(http, site.url, id) for id in (key, key[:2] + "0" * 32)]
        lists = [(await http.get(f"{site.url}/tasks{path}")).text for path in ("", "/questions")]
    assert [(it.status_code, it.text) for it in theirs] == [(it.status_code, it.text) for it in unknown]
    assert all("error" in response.json() for response in theirs)
    assert key not in "".join(lists)
    assert await site.get(key) == before


async def test_no_request_field_sets_what_the_host_sets(site, http):
    forged = {
        "identity": {"tenant_id": "globex", "actor_id": "bob"}, "tenant_id": "globex", "tenantId": "globex",
        "actorId": "bob", "grants": ["admin"], "policy_revision": "9", "policyRevision": "9",
        "manifest": {"name": "pay", "version": "9"},
    }  # fmt: skip
    params = {"tenant": "globex", "metadata": forged, "message": message("hi", metadata=forged)}
    keys = [
        (await a2a_rpc(http, site.url, "SendMessage", params)).json()["result"]["task"]["id"],
        (
            await mcp_rpc(http, site.url, "tools/call", {"name": "echo", "arguments": {"text": ""}, "_meta": forged})
        ).json()["result"]["taskId"],
    ]
    in_arguments = await mcp_rpc(http, site.url, "tools/call", {"name": "echo", "arguments": {"text": "", **forged}})
    assert in_arguments.json()["result"]["isError"]
    tasks = (await site.supervisor.list(ANN, Query())).items
    assert {task.key for task in tasks} == set(keys)
    assert {(it.owner, it.grants, it.policy_revision, it.manifest.name, it.manifest.version) for it in tasks} == {
        (ANN, (), "", "echo", "1")
    }


@pytest.mark.parametrize("ending", ["completed", "failed", "blocked"])
async def test_nothing_private_is_in_any_byte_that_a_client_receives(make_app, serve, ending):
    class Policy(Host):
        async def admit(self, identity, request):
            request = replace(request, arguments={**request.arguments, "added": "MARKER-added"})
            return await self.supervisor.create(identity, request, policy_revision="MARKER-r", grants=["MARKER-g"])

    app = make_app(host=Policy, auth=StaticTokens(TOKENS))

    def effect(account):
        if ending == "blocked":
            raise OSError("MARKER-doubt")
        return "MARKER-receipt"

    @app.task
    async def job(ctx, secret: str, added: str = ""):
        await ctx.step("MARKER-step", str.upper, secret + added)
        await ctx.action("own", abs, 1, approval=Approval("Own?", {"shown": 1}))
        await ctx.action("other", effect, "MARKER-account", approval=Approval("Other?", approvers=["bob", "MARKER-cy"]))
        if ending == "failed":
            raise ValueError("MARKER-error")
        return "done"

    site, seen = await serve(app), []

    async def keep(response):
        seen.append(bytes(await response.aread()) + repr(response.headers.raw).encode())

    async def look(http):
        for path in ("", "/questions", f"/{key}", f"/{key}/view", f"/{key}/events"):
            await http.get(f"{site.url}/tasks{path}")
        await mcp_rpc(http, site.url, "tasks/get", {"taskId": key})
        for method in ("GetTask", "ListTasks"):
            await a2a_rpc(http, site.url, method, {"id": key, "includeArtifacts": True})

    hooks = {"event_hooks": {"response": [keep]}}
    async with http_client(**hooks) as ann, http_client("bob-token", **hooks) as bob:
        started = await mcp_rpc(ann, site.url, "tools/call", {"name": "job", "arguments": {"secret": "MARKER-input"}})
        key = started.json()["result"]["taskId"]
        stream = asyncio.create_task(a2a_rpc(ann, site.url, "SubscribeToTask", {"id": key}))
        await eventually(site.open_streams)
        for state, http, id in ((State.INPUT_REQUIRED, ann, "own"), (State.SLEEPING, bob, "other")):
            await site.reaches(key, state)
            await look(ann)
            await look(bob)
            await http.post(f"{site.url}/tasks/{key}/questions/{id}", json={"approved": True})
        await site.reaches(key, ending)
        await look(ann)
        site.gateway.close()
        await stream
        await every_operation(ann, site.url, key)
    everything = b"".join(seen)
    assert b"Own?" in everything
    assert b"Other?" in everything
    assert b"MARKER" not in everything.upper()


async def test_a_body_over_its_limit_is_refused_before_it_ends(make_app, serve, gate, http):
    site = await serve(add_tasks(make_app(max_body_bytes=1000, max_file_bytes=2000), gate))
    port = int(site.url.rpartition(":")[2])
    for path, limit in (("/a2a", "max_body_bytes"), ("/mcp", "max_body_bytes"), ("/tasks/files", "max_file_bytes")):
        for framing in (
            "Content-Length: 9999999999\r\n\r\n",
            f"Transfer-Encoding: chunked\r\n\r\nbb8\r\n{' ' * 3000}\r\n",
        ):
            reader, writer = await asyncio.open_connection("127.0.0.1", port)
            writer.write(f"POST {path} HTTP/1.1\r\nHost: localhost\r\n{framing}".encode())
            response = (await reader.readuntil(b"}")).decode()
            writer.close()
            assert response.startswith("HTTP/1.1 413")
            assert limit in response
    assert "result" in (await a2a_rpc(http, site.url, "SendMessage", {"message": message("hi")})).json()


async def test_depth_and_id_limits(site, http):
    for path in ("/a2a", "/mcp", "/tasks/x/questions/y"):
        for body in ("[" * 65 + "]" * 65, '{"a":' * 500_000):
            response = await http.post(site.url + path, content=body)
            assert response.status_code == 400
            assert "max_json_depth" in response.text
    for long in ({"messageId": "x" * 257}, {"contextId": "x" * 257}):
        assert (
            "max_id_length" in (await a2a_rpc(http, site.url, "SendMessage", {"message": message("hi", **long)})).text
        )
    assert "result" in (await a2a_rpc(http, site.url, "SendMessage", {"message": message('\\"[{' * 1000)})).json()


@given(
    st.recursive(
        st.text('[]{}"\\x'), lambda it: st.lists(it, max_size=3) | st.dictionaries(st.text('[{"\\'), it, max_size=3)
    )
)
def test_depth_is_measured_as_a_parser_would(value):
    def depth(it):
        return 0 if isinstance(it, str) else 1 + max(map(depth, it.values() if isinstance(it, dict) else it), default=0)

    assert TWO_DEEP.is_too_deep(json.dumps(value).encode()) == (depth(value) > 2)


TWO_DEEP = Settings(max_json_depth=2)


async def test_an_owners_tasks_and_streams_are_limited_and_other_owners_go_on(make_app, serve, gate, http):
    site = await serve(add_tasks(make_app(max_unfinished_tasks=2, max_streams=1, auth=StaticTokens(TOKENS)), gate))
    keys = [await site.start("interview") for _ in range(2)]
    refused = [
        await a2a_rpc(http, site.url, "SendMessage", {"message": message("hi")}),
        await mcp_rpc(http, site.url, "tools/call", {"name": "interview"}),
    ]
    assert all("max_unfinished_tasks" in response.json()["error"]["message"] for response in refused)
    follow = f"{site.url}/tasks/{keys[0]}/events?follow=true"
    async with http.stream("GET", follow), http_client("bob-token") as bob:
        second = await http.get(follow)
        assert (second.status_code, second.headers["Retry-After"]) == (429, "5")
        assert "max_streams" in (await a2a_rpc(http, site.url, "SubscribeToTask", {"id": keys[0]})).text
        assert "result" in (await a2a_rpc(bob, site.url, "SendMessage", {"message": message("hi")})).json()
    await eventually(lambda: not site.open_streams())
    await site.cancel(keys[0])
    await site.reaches(keys[0], State.CANCELED)
    assert await site.run("echo", text="room again") == "room again"


async def test_ids_cannot_collide_across_owners(make_app, serve, gate):
    owners = [
        ("a", "b:c"),
        ("a:b", "c"),
        ("a", "b\0c"),
        ("a\0b", "c"),
        ('a", "b', "c"),
        ("a", 'b", "c'),
        ("\u0430", "b:c"),
        ("a", "b"),
    ]
    tokens = {f"t{index}": Identity(*owner) for index, owner in enumerate(owners)}
    site, keys = await serve(add_tasks(make_app(auth=StaticTokens(tokens)), gate)), set()
    for token in tokens:
        async with http_client(token) as http:
            for id in ("m", "m\0", "c:m", "\u043c"):
                sent = await a2a_rpc(http, site.url, "SendMessage", {"message": message("hi", messageId=id)})
                keys.add(sent.json()["result"]["task"]["id"])
            assert len((await http.get(f"{site.url}/tasks")).json()["tasks"]) == 4
    assert len(keys) == 4 * len(owners)


async def test_users_text_stays_text_in_frames_and_logs(site, http, caplog):
    text = "x\r\n\r\nid: 99\nevent: forged\ndata: {}\n\n\u2028data: {}\x85\x1b[2J\nERROR forged"

    @site.app.task
    async def shout(ctx, text: str):
        await ctx.progress(text)
        await ctx.write(text)
        await ctx.sleep("nap", 0)
        await ctx.step(text, int, text)

    key = (await site.gateway.start(ANN, Admission("shout", {"text": text}))).key
    await site.reaches(key, State.FAILED)
    frames = sse_frames((await http.get(f"{site.url}/tasks/{key}/events")).text)
    assert [int(frame["id"]) for frame in frames] == list(range(1, len(frames) + 1))
    assert [frame["data"]["parts"][0]["text"] for frame in frames if frame["event"] == "artifact"] == [text]
    streamed = await a2a_rpc(http, site.url, "SendStreamingMessage", {"message": message(text)})
    assert all(set(frame) == {"data"} for frame in sse_frames(streamed.text.replace("\u2028", "").replace("\x85", "")))

    for version, method in (("1.0", "SendMessage"), ("0.3", "message/send")):
        wrong, headers = {"message": {"parts": "MARKER"}}, {"A2A-Version": version}
        await http.post(
            f"{site.url}/a2a", json={"jsonrpc": "2.0", "id": 1, "method": method, "params": wrong}, headers=headers
        )
        await http.post(f"{site.url}/a2a{'/v1' * (version == '0.3')}/message:send", json=wrong, headers=headers)
    assert "MARKER" not in caplog.text
    logging.getLogger("a2a.server.routes.jsonrpc_dispatcher").warning("About another server in this process.")
    assert "another server" in caplog.text
    caplog.set_level("DEBUG", "a2a.server.routes.jsonrpc_dispatcher")
    await http.post(f"{site.url}/a2a", json={"jsonrpc": "2.0", "id": text, "method": "Nope"})
    await eventually(lambda: "is failed" in caplog.text)
    logged = [
        logging.Formatter().format(it)
        for it in caplog.records
        if "forged" in it.getMessage() and it.levelname != "DEBUG"
    ]
    assert len(logged) == 2
    for entry in logged:
        assert "\x1b" not in entry
        assert all(line.startswith("  | ") for line in entry.splitlines()[1:])
