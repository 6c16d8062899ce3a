"""Push notifications. Receivers are on loopback; the guard is tested with fakes, and dials nothing."""

import ipaddress
import signal
from contextlib import suppress

import httpcore
import pytest

from durabridge import Host, StaticTokens
from durabridge.contract import Query
from durabridge.engine.operating.inspection import inspect_task
from durabridge_a2a import A2ABridge
from durabridge_a2a.server.push.network import GuardedNetwork
from tests.a2a.deliveries import due_times, pause_is_set
from tests.clients import a2a_client, a2a_rpc, a2a_rpc_03, message, message_03, send, validate
from tests.conftest import EVERY_STORE
from tests.processes import APPS
from tests.shop import add_tasks
from tests.support import ANN, TOKENS, Gate, eventually


@pytest.fixture(params=EVERY_STORE)
def store_url(request):
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def open_site(make_app, serve, gate):
    def open_site(**options):
        bridges = [A2ABridge(webhook_networks=["127.0.0.1/32"])]
        return serve(add_tasks(make_app(auth=StaticTokens(TOKENS), bridges=bridges, **options), gate))

    return open_site


async def start(http, site, url, skill="echo", **config):
    configuration = {"returnImmediately": True, "taskPushNotificationConfig": {"url": url, **config}}
    response = await a2a_rpc(
        http, site.url, "SendMessage", {"message": message("hi", skill=skill), "configuration": configuration}
    )
    return response.json().get("error") or response.json()["result"]["task"]["id"]


async def test_every_event_from_admission_on_arrives_in_order_with_the_credentials(open_site, receiver, http):
    site, hook = await open_site(), await receiver()
    key = await start(http, site, hook.url, token="tok", authentication={"scheme": "Basic", "credentials": "c2VjcmV0"})
    await hook.until("completed")
    assert hook.states == ["submitted", "working", "completed"]
    assert hook.got[2]["artifactUpdate"]["artifact"]["parts"] == [{"text": "hi"}]
    headers = hook.tries[0][1]
    assert (headers["authorization"], headers["x-a2a-notification-token"]) == ("Basic c2VjcmV0", "tok")
    assert (headers["content-type"], headers["x-event-id"]) == ("application/a2a+json", f"{key}.2")


async def test_a_0_3_webhook_gets_bare_tasks_as_they_stood(open_site, receiver, http):
    site, hook = await open_site(), await receiver()
    hook.gate = Gate()
    params = {"message": message_03("hi"), "configuration": {"pushNotificationConfig": {"url": hook.url}}}
    await a2a_rpc_03(http, site.url, "message/send", params)
    hook.gate.open()
    await hook.until("completed")
    assert [(it["status"]["state"], len(it.get("artifacts", ()))) for it in hook.got] == [
        ("submitted", 0),
        ("working", 0),
        ("completed", 1),
    ]
    for body in hook.got:
        validate(body, "a2a-0.3.0.json", "Task")


@pytest.mark.parametrize("status", [500, 404, 307])
async def test_a_failure_is_tried_again_with_backoff_and_holds_back_what_follows(
    open_site, receiver, http, clock, status
):
    site, hook = await open_site(), await receiver()
    hook.status = status
    await site.result(await start(http, site, hook.url))
    for tries, pause in ((1, 1), (2, 2), (3, 4)):
        await eventually(lambda tries=tries: len(hook.tries) == tries)
        await pause_is_set(site, clock)
        [due] = await due_times(site)
        assert due - clock.time == pytest.approx(pause, abs=0.1)
        hook.status = 200 if tries == 3 else status
        clock.advance(pause)
    await hook.until("completed")
    assert hook.states == ["submitted", "working", "completed"]
    assert len({str(body) for body, _, _ in hook.tries[:4]}) == 1


async def test_delivery_is_given_up_in_the_end(open_site, receiver, http, clock, caplog):
    site, hook = await open_site(delivery_life_seconds=100), await receiver()
    hook.status = 500
    await site.result(key := await start(http, site, hook.url, token="MARKER"))
    await pause_is_set(site, clock)
    clock.advance(101)
    await eventually(lambda: "given up" in caplog.text and not site.supervisor.errands.running)
    assert (len(hook.tries), await due_times(site)) == (3, [])  # the last one is of the ending
    assert "MARKER" not in caplog.text
    assert [it.delivered for it in (await inspect_task(site.store, key)).webhooks] == [0]
    hook.status = 200
    await a2a_rpc(
        http, site.url, "CreateTaskPushNotificationConfig", {"taskId": key, "url": hook.url, "token": "MARKER"}
    )
    await hook.until("completed")


async def test_a_dead_receiver_delays_no_other(open_site, receiver, http, monkeypatch):
    monkeypatch.setattr("durabridge.engine.upkeep.errands.AT_ONCE", 20)
    site, dead, alive = await open_site(delivery_seconds=3600), await receiver(), await receiver()
    dead.gate = Gate()
    for _ in range(25):
        await start(http, site, dead.url)
    await start(http, site, alive.url)
    await alive.until("completed")
    assert len(dead.tries) <= 16
    dead.gate.open()
    await eventually(lambda: dead.states.count("completed") == 25)


async def test_a_late_config_gets_the_last_status_and_a_deleted_one_nothing_more(open_site, receiver, http):
    site, first, second = await open_site(max_subscriptions=2), await receiver(), await receiver()
    await site.asked(key := await site.start("interview"), "name")

    async def call(verb, **params):
        return (await a2a_rpc(http, site.url, f"{verb}TaskPushNotificationConfig", {"taskId": key, **params})).json()

    ids = [(await call("Create", url=hook.url))["result"]["id"] for hook in (first, second, second)]
    assert ids[0] != ids[1] == ids[2]
    assert "max_subscriptions" in (await call("Create", url=first.url, id="third"))["error"]["message"]
    listed = (await a2a_rpc(http, site.url, "ListTaskPushNotificationConfigs", {"taskId": key, "pageSize": 1})).json()[
        "result"
    ]
    assert (len(listed["configs"]), listed["nextPageToken"]) == (1, min(ids))
    await first.until("input_required")
    await call("Delete", id=ids[0])
    assert (await call("Get", id=ids[0]))["error"]["code"] == -32001
    await site.cancel(key)
    await second.until("canceled")
    assert (first.states, second.states) == (["input_required"], ["input_required", "canceled"])


async def test_nothing_is_delivered_for_an_owner_who_may_not_read(open_site, receiver, http, caplog):
    class Policy(Host):
        allowed = True

        async def authorize(self, identity, task, operation):
            return self.allowed or operation != "read"

    site, hook = await open_site(host=Policy), await receiver()
    key = await start(http, site, hook.url, "interview")
    await hook.until("input_required")
    Policy.allowed = False
    await site.cancel(key)
    await eventually(lambda: "may no longer read" in caplog.text)
    assert "canceled" not in hook.states


async def test_order_holds_through_a_slow_receiver_and_a_sigkill(processes, receiver, store_url):
    env = {
        "DURABRIDGE_A2A_WEBHOOK_NETWORKS": "127.0.0.1/32",
        "DURABRIDGE_STORE": store_url,
        "DURABRIDGE_DELIVERY_SECONDS": "2",
        "RELEASED": "1",
    }
    hook = await receiver()
    hook.gate = Gate()
    server = await processes.serve(APPS / "crashing.py", **env)
    async with a2a_client(server.url) as client:
        await send(client, "x", configuration={"taskPushNotificationConfig": {"url": hook.url, "token": "tok"}})
    await hook.gate.reached.wait()
    await server.signal(signal.SIGKILL)
    hook.gate.open()
    await processes.worker(APPS / "crashing.py", **env)
    await hook.until("completed")
    ids = [int(headers["x-event-id"].rpartition(".")[2]) for _, headers, _ in hook.tries]
    assert ids == sorted(ids)
    assert list(dict.fromkeys(ids)) == list(range(2, ids[-1] + 1))
    assert {headers["x-a2a-notification-token"] for _, headers, _ in hook.tries} == {"tok"}


@pytest.mark.parametrize(
    "config",
    [
        {"url": "http://127.0.0.1:1/"},
        {"url": "http://localhost:1/"},
        {"url": "http://[::1]:1/"},
        {"url": "file:///etc/passwd"},
        {"url": "https://user:pass@hooks.example/"},
        {"url": "https://hooks.example/\r\nX: 1"},
        {"url": "hooks.example"},
        {"url": "https://hooks.example/", "token": "a\r\nX-Forged: 1"},
    ],
)
async def test_a_bad_config_is_refused_and_no_task_is_made(make_app, serve, gate, http, config):
    site = await serve(add_tasks(make_app(auth=StaticTokens(TOKENS)), gate), worker=False)  # so nothing could be sent
    assert (await start(http, site, **config))["code"] == -32602
    assert not (await site.supervisor.list(ANN, Query())).items


class FakeConnector:
    def __init__(self):
        self.dialled = []

    async def connect_tcp(self, host, port, *options):
        self.dialled.append(host)
        return httpcore.AsyncMockStream([b"HTTP/1.1 204 No Content\r\nConnection: close\r\n\r\n"])


async def through_guard(answers, allowed=()):
    """Posts once for each of the resolver's answers, and returns what the connector was asked for."""
    connector, remaining = FakeConnector(), list(answers)

    async def resolve(host, port):
        return remaining.pop(0)

    async with httpcore.AsyncConnectionPool(network_backend=GuardedNetwork(allowed, resolve, connector)) as pool:
        for _ in answers:
            with suppress(PermissionError):
                await pool.request("POST", "http://hooks.example/")
    assert not remaining
    return connector.dialled


async def test_the_guard_connects_to_no_address_that_is_not_public():
    refused = [
        "127.0.0.1", "0.0.0.0", "10.1.2.3", "172.16.0.1", "192.168.1.1", "169.254.1.1", "100.64.0.1", "224.0.0.1",
        "255.255.255.255", "::1", "::", "fe80::1%eth0", "fc00::1", "ff02::1", "ff0e::1", "::ffff:10.0.0.1",
        "::ffff:93.184.216.34", "64:ff9b::a00:1", "2002:a00:1::1",
    ]  # fmt: skip
    assert await through_guard([[address] for address in refused]) == []


async def test_the_guard_judges_each_connection_by_the_address_it_goes_to():
    public = "93.184.216.34"
    assert await through_guard([[public], ["10.0.0.1"], ["10.0.0.1", public]]) == [public, public]
    assert await through_guard([["10.0.0.1"], ["10.1.0.1"]], [ipaddress.ip_network("10.0.0.0/24")]) == ["10.0.0.1"]
