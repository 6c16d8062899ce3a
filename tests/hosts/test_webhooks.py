"""`HostApp` delivers the webhooks of a supervisor that keeps bookmarks. Receivers are on loopback."""

import signal
from contextlib import AsyncExitStack
from types import SimpleNamespace

import pytest

from durabridge import Admission, HostApp, Settings, State, StaticTokens
from durabridge.contract import Event, EventRefused, Manifest, Status, Subscription, Task, Unavailable
from durabridge.gateway.courier import Courier, Progress
from durabridge_a2a import A2ABridge
from durabridge_conformance.jobs import ASK, ECHO
from examples.own_host import app as example
from examples.own_host.webhooks import JobsWithWebhooks
from tests.clients import a2a_rpc, message
from tests.hosts.opener import Opener
from tests.support import ANN, TOKENS, Gate, eventually, served

WHOLE = ["submitted", "working", "completed"]


@pytest.fixture
def open_site(tmp_path, stack, clock):
    async def open_site(bridges=None, **settings):
        opener = Opener(tmp_path / "jobs.db", example.SPECS, example.work, JobsWithWebhooks)
        app = HostApp(
            "own",
            opener,
            auth=StaticTokens(TOKENS),
            bridges=bridges or [A2ABridge(webhook_networks=["127.0.0.1/32"])],
            settings=Settings(poll_seconds=0.01, shutdown_seconds=0, **settings),
            clock=clock,
        )
        running = await stack.enter_async_context(AsyncExitStack())
        gateway = (await running.enter_async_context(app.running())).site.gateway
        url = await stack.enter_async_context(served(app.asgi(), lifespan="off"))
        return SimpleNamespace(url=url, gateway=gateway, jobs=opener.jobs, stop=running.aclose)

    return open_site


async def start(http, site, url, **config):
    configuration = {"returnImmediately": True, "taskPushNotificationConfig": {"url": url, **config}}
    params = {"message": message("hi", skill=ECHO), "configuration": configuration}
    return (await a2a_rpc(http, site.url, "SendMessage", params)).json()["result"]["task"]["id"]


async def configure(http, site, key, verb="Create", **config):
    return (await a2a_rpc(http, site.url, f"{verb}TaskPushNotificationConfig", {"taskId": key, **config})).json()


def due_times(site):
    return [due_at for (due_at,) in site.jobs.db.execute("SELECT due_at FROM bookmarks")]


def pauses_for(seconds, site, clock):
    return eventually(lambda: due_times(site) == [pytest.approx(clock.time + seconds, abs=0.2)])


def event_ids(hook):
    return [int(headers["x-event-id"].rpartition(".")[2]) for _, headers, _ in hook.tries]


async def test_every_event_arrives_in_order_with_the_credentials(open_site, receiver, http):
    site, hook = await open_site(), await receiver()
    assert (await http.get(f"{site.url}/.well-known/agent-card.json")).json()["capabilities"]["pushNotifications"]
    await start(http, site, hook.url, token="tok", authentication={"scheme": "Basic", "credentials": "c2VjcmV0"})
    await eventually(lambda: due_times(site) == [None])  # so an ended task is never looked at again
    assert (hook.states, event_ids(hook)) == (WHOLE, [2, 3, 4, 5])
    sent = {(headers["authorization"], headers["x-a2a-notification-token"]) for _, headers, _ in hook.tries}
    assert sent == {("Basic c2VjcmV0", "tok")}


async def test_a_failure_holds_back_what_follows_and_its_backoff_outlives_a_restart(open_site, receiver, http, clock):
    site, hook = await open_site(), await receiver()
    hook.status = 500
    await start(http, site, hook.url)
    for pause in (1, 2, 4):
        await pauses_for(pause, site, clock)
        await site.stop()
        hook.status = 200 if pause == 4 else 500
        clock.advance(pause)
        site = await open_site()
    await hook.until("completed")
    assert event_ids(hook) == [2, 2, 2, 2, 3, 4, 5]


async def test_one_that_was_given_up_goes_on_when_it_is_set_again(open_site, receiver, http, clock, caplog):
    site, hook = await open_site(delivery_life_seconds=100), await receiver()
    hook.status = 500
    key = await start(http, site, hook.url, token="MARKER")
    await pauses_for(1, site, clock)
    clock.advance(101)
    await eventually(lambda: due_times(site) == [None])
    assert "given up" in caplog.text
    assert "MARKER" not in caplog.text
    hook.status = 200
    await configure(http, site, key, url=hook.url, token="MARKER")
    await hook.until("completed")
    assert hook.states == WHOLE


async def test_of_two_processes_one_delivers_and_the_other_waits_for_its_lease(open_site, receiver, http, clock):
    first, hook, other = await open_site(), await receiver(), await receiver()
    hook.gate = stuck = Gate()
    await start(http, first, hook.url)
    await stuck.reached.wait()
    hook.gate, second = None, await open_site()
    await first.stop()
    await start(http, second, other.url)
    await other.until("completed")  # so the second has looked
    assert event_ids(hook) == [2]
    clock.advance(31)
    await hook.until("completed")
    assert event_ids(hook) == [2, 2, 3, 4, 5]
    stuck.open()


async def test_a_config_that_is_replaced_during_a_delivery_misses_nothing(open_site, receiver, http):
    site, old, new = await open_site(), await receiver(), await receiver()
    old.gate = Gate()
    key = await start(http, site, old.url, id="mine")
    await old.gate.reached.wait()
    await configure(http, site, key, id="mine", url=new.url)
    old.gate.open()
    await new.until("completed")
    assert new.states == WHOLE


async def test_a_dead_receivers_backlog_hides_no_other(open_site, receiver, http, monkeypatch):
    monkeypatch.setattr("durabridge.server.webhooks.PAGE", 3)
    site, dead, alive = await open_site(delivery_seconds=3600), await receiver(), await receiver()
    dead.gate = Gate()
    for _ in range(20):
        await start(http, site, dead.url)
    await start(http, site, alive.url)
    await alive.until("completed")
    assert len(dead.tries) <= 16
    dead.gate.open()
    await eventually(lambda: dead.states.count("completed") == 20)


async def test_a_late_config_gets_the_last_status_and_a_deleted_one_nothing_more(open_site, receiver, http):
    site, kept, deleted = await open_site(max_subscriptions=2), await receiver(), await receiver()
    key = (await site.gateway.start(ANN, Admission(ASK, {}))).key
    await site.gateway.wait(ANN, key, lambda status: status.questions)
    for id, hook in (("a", kept), ("b", deleted)):
        await configure(http, site, key, id=id, url=hook.url)
        await hook.until("input_required")
    assert "max_subscriptions" in (await configure(http, site, key, id="c", url=kept.url))["error"]["message"]
    await configure(http, site, key, "Delete", id="b")
    await site.gateway.cancel(ANN, key)
    await kept.until("canceled")
    assert (kept.states, deleted.states) == (["input_required", "canceled"], ["input_required"])


async def test_delivery_goes_on_after_an_outage_which_is_logged_once(open_site, receiver, http, caplog):
    site, hook, asked = await open_site(), await receiver(), []

    async def fail(*arguments):
        asked.append(arguments)
        raise Unavailable

    site.jobs.due_bookmarks = fail
    await start(http, site, hook.url)
    await eventually(lambda: len(asked) > 2)
    del site.jobs.due_bookmarks
    await hook.until("completed")
    assert caplog.text.count("which webhooks are due") == 1


async def test_an_ending_that_comes_after_the_task_was_read_is_not_skipped():
    async def refuse(delivery):
        raise EventRefused("Too large.")

    async def read(key, after, limit):
        return [Event(2, 0, Status(State.COMPLETED))]

    task = Task("key", ANN, Manifest(ECHO, "1", ""), "chat", Status(State.RUNNING), 1, 0, 0)
    courier = Courier({"sink": refuse}, read, Settings(), lambda: 0)
    progress, _ = await courier.deliver_some(task, Subscription("a", "sink", "there", {}), Progress(cursor=1))
    assert progress.cursor == 1


@pytest.mark.install
async def test_a_delivery_that_a_kill_cuts_off_is_made_again(processes, receiver, http):
    env = {"DURABRIDGE_A2A_WEBHOOK_NETWORKS": "127.0.0.1/32", "DURABRIDGE_DELIVERY_SECONDS": "2"}
    server, hook = await processes.serve(example.__file__, **env), await receiver()
    hook.gate = stuck = Gate()
    await start(http, server, hook.url, token="tok")
    await stuck.reached.wait()
    await server.signal(signal.SIGKILL)
    hook.gate, before = None, len(hook.tries)
    await processes.serve(example.__file__, **env)
    await hook.until("completed")
    assert event_ids(hook)[before:] == [2, 3, 4, 5]
    assert hook.tries[-1][1]["x-a2a-notification-token"] == "tok"
    stuck.open()
