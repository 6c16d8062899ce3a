"""Traces, metrics, logs and probes, from real processes with the OpenTelemetry SDK."""

import json
import signal

import httpx
import httpx2
import pytest
from a2a import types as a2a
from a2a.client import ClientCallContext
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client

from durabridge import StaticTokens
from durabridge_a2a import RemoteAgent
from tests.clients import a2a_client, http_client, request, send
from tests.processes import APPS, ROOT
from tests.support import TOKENS, Outage, eventually

APP = APPS / "traced.py"
CLIENT_SPAN = "b7ad6b7169203331"


def traceparent(digit):
    return {"traceparent": f"00-{digit * 32}-{CLIENT_SPAN}-01"}


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines(True) if line.endswith("\n")]


def spans(folder, digit):
    return [it for it in lines(folder / "spans.jsonl") if it["context"]["trace_id"] == f"0x{digit * 32}"]


def points(folder, name, /, **labels):
    """What was ever exported of a metric, with labels by their last word."""
    return [
        point.get("value", point.get("count"))
        for export in lines(folder / "metrics.jsonl")
        for scope in export["resource_metrics"][0]["scope_metrics"]
        for metric in scope["metrics"]
        for point in metric["data"]["data_points"]
        if metric["name"] == f"durabridge.{name}"
        and labels.items() <= {key.rpartition(".")[2]: it for key, it in (point["attributes"] or {}).items()}.items()
    ]


async def start(url, digit, *parts, binding="JSONRPC", **fields):
    async with a2a_client(url, binding=binding, polling=True) as client:
        context = ClientCallContext(service_parameters=traceparent(digit))
        [response] = [it async for it in client.send_message(request(*parts, **fields), context=context)]
    return response.task.id


async def test_one_trace_spans_a_crash_and_nothing_holds_a_payload(processes, tmp_path, receiver):
    env = {"DURABRIDGE_POLL_SECONDS": "0.05", "DURABRIDGE_A2A_GRPC_PORT": "0"}
    env["DURABRIDGE_A2A_WEBHOOK_NETWORKS"] = "127.0.0.0/8"
    first = await processes.serve(APP, **env)
    key = await start(first.url, "1", "MARKER")
    await eventually((tmp_path / "stalled").exists)
    await first.signal(signal.SIGKILL)

    # With no worker, the task waits in the queue.
    server = await processes.serve(APP, "--no-worker", **env)
    (hook := await receiver()).status = 500
    pushed = {"taskPushNotificationConfig": {"url": hook.url}}
    blocked = await start(server.url, "2", "MARKER", skill="block", binding="GRPC", configuration=pushed)
    await eventually(lambda: 1 in points(tmp_path, "queue.depth", name="block"))
    await eventually(lambda: max(points(tmp_path, "queue.age", name="block"), default=0) > 0)
    worker = await processes.worker(APP, "--health-port", 0, **env)
    assert (await RemoteAgent(server.url).send(None, task_id=key)).text == "MARKER"

    async with http_client(None, httpx2) as http:
        http.headers.update(traceparent("3"))
        async with Client(streamable_http_client(f"{server.url}/mcp", http_client=http)) as client:
            with pytest.raises(MCPError, match="Internal error"):
                await client.call_tool("fail", {"text": "MARKER"})
        assert [(await http.get(f"{worker.url}/{it}")).status_code for it in ("livez", "readyz", "a2a")] == [
            200,
            200,
            404,
        ]
    async with a2a_client(server.url) as client:
        await client.cancel_task(a2a.CancelTaskRequest(id=(await send(client, {}, skill="wait")).id))
        await send(client, {}, skill="overspend")

    for name, labels in (
        ("task.duration", {"name": "work", "state": "completed"}),
        ("task.duration", {"name": "fail", "state": "failed"}),
        ("task.duration", {"name": "wait", "state": "canceled"}),
        ("step.duration", {"name": "work", "kind": "action"}),
        ("step.duration", {"name": "fail", "type": "KeyError"}),
        ("usage", {"name": "overspend", "unit": "tokens"}),
        ("budget.refusals", {"name": "overspend", "budget": "task"}),
        ("takeovers", {"name": "work"}),
        ("tasks.blocked", {}),
        ("webhook.failures", {}),
    ):
        await eventually(lambda name=name, labels=labels: 1 in points(tmp_path, name, **labels))
    assert set(points(tmp_path, "task.duration")) == {1}

    trace = spans(tmp_path, "1")
    names = {it["context"]["span_id"]: it["name"] for it in trace} | {f"0x{CLIENT_SPAN}": "client"}
    assert sorted(
        (names.get(it["parent_id"], "the killed run"), it["name"], it["status"]["status_code"]) for it in trace
    ) == [
        ("admit work", "run work", "UNSET"),
        ("client", "admit work", "UNSET"),
        ("run work", "action send", "UNSET"),
        ("run work", "step stall", "UNSET"),
        ("step flaky", "mine", "UNSET"),
        ("step flaky", "mine", "UNSET"),
        ("the killed run", "step flaky", "ERROR"),
        ("the killed run", "step flaky", "UNSET"),
    ]
    assert {it["attributes"]["durabridge.task.id"] for it in trace if it["name"] != "mine"} == {key}
    assert {"admit block", "run block", "action explode"} <= {it["name"] for it in spans(tmp_path, "2")}
    assert {"admit fail", "run fail", "step explode"} <= {it["name"] for it in spans(tmp_path, "3")}

    logs = "".join(it.log.read_text() for it in (first, server, worker))
    assert f"[{key}] In a thread." in logs
    assert f"[{key}] Task {key} (work) is completed." in logs
    assert f"durabridge tasks show {blocked}" in logs
    assert f"Step 'explode' failed: KeyError at {APP}:" in logs
    assert "MARKER" not in logs + (tmp_path / "spans.jsonl").read_text() + (tmp_path / "metrics.jsonl").read_text()


async def test_probes_need_no_credentials_and_only_readiness_follows_the_store(make_app, serve):
    site = await serve(make_app(auth=StaticTokens(TOKENS)), worker=False)

    async def probe():
        async with http_client(None) as http:
            return [(await http.get(f"{site.url}/{it}")).status_code for it in ("livez", "readyz")]

    assert await probe() == [200, 200]
    outage = Outage(site.store.admin, ["check_ready"])
    assert await probe() == [200, 503]
    outage.end()
    assert await probe() == [200, 200]
    site.gateway.close()
    assert await probe() == [200, 503]


async def test_a_probe_is_all_that_a_stranger_gets_from_a_server_with_no_authenticator(app):
    transport = httpx.ASGITransport(app.asgi(), client=("192.0.2.1", 1))
    async with app.running(), httpx.AsyncClient(transport=transport, base_url="http://pod") as http:
        assert [(await http.get(it)).status_code for it in ("/readyz", "/tasks", "/console")] == [200, 403, 403]


def test_every_metric_is_in_the_manual():
    source, page = (ROOT / "host/durabridge/telemetry.py").read_text(), (ROOT / "docs/guides/telemetry.md").read_text()
    created = {it.split('"')[1] for it in source.split("_meter.create_")[1:]}
    assert created == {line.split("`")[1] for line in page.splitlines() if line.startswith("| `durabridge.")}
