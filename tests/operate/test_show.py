"""`tasks show`, `list` and `watch`."""

import asyncio
import json
import re
from contextlib import asynccontextmanager

from durabridge import Admission, Identity, Retry, RetryAfter, State
from durabridge.cli.tasks import watching
from durabridge.contract import EventRefused, ReceiverGone, Subscription
from durabridge.engine.operating.inspection import inspect_task
from durabridge.engine.task.commands import Checkpoint
from durabridge.engine.task.header import read_header, to_commit
from durabridge.engine.task.lifecycle import decide
from durabridge.engine.task.records import CallRecord
from durabridge.server import Bridge
from durabridge.stores.redis import indexes
from durabridge.stores.sqlite import admin as sqlite_admin
from tests.operate.conftest import on_sqlite
from tests.stored.app import make_app as stored_app
from tests.stored.make import HOOK, every_state, request
from tests.support import ANN, BOB, OTHER_ANN, Caller, eventually, said

EVIL = "\x1b[2J\x9b31m\x07\u202e[bold red]x[/nothing]\r\nWaits for"


async def test_show_says_what_each_task_waits_for_and_what_would_help(operator, store_url, clock, world):
    expected = {
        "question": ("question", "ann to answer 'colour': 'Which colour?'", "/questions/colour"),
        "sign-in": ("sign-in", "ann to sign in", "/questions/login"),
        "approval": ("approval", "bob to approve or deny 'pay'", '{"approved": true}  # as bob'),
        "signal": ("signal", "The signal 'shipped'", "await app.send("),
        "timer": ("timer", "The timer 'nap'", "(in 60 min)"),
        "retry": ("retry", "A retry of 'reach'", 'raise ConnectionError("The bank is down.")'),
        "poll": ("poll", "The poll 'look'", "(in 10 min)"),
        "running": ("run", "The worker that is running it", "durabridge tasks watch"),
        "queued": ("worker", "A worker that has version 3 of order", "durabridge worker APP"),
        "canceling": ("worker", "will end canceled", "durabridge doctor APP"),
        "blocked": ("operator", "whether the action 'pay' took effect", "--action pay --failed REASON"),
    }
    async with every_state(store_url, clock, world) as keys:
        for case, (kind, *phrases) in expected.items():
            text = await operator.show(keys[case])
            assert all(phrase in text for phrase in phrases), text
            assert [it["kind"] for it in (await operator.json("tasks", "show", keys[case]))["waits"]] == [kind]
        clock.advance(11)
        assert "to take over. The last one's lease ran out" in await operator.show(keys["running"])

    assert f"idempotency key {world.references[0]}" in await operator.show(keys["blocked"])
    crashed = await operator.show(keys["crashed"])
    assert 'raise KeyError("secret")' in crashed
    assert "execution.py" not in crashed
    assert "execution.py" in await operator.show(keys["crashed"], "--all")
    report = await operator.json("tasks", "show", keys["completed"])
    assert [it["what"] for it in report["timeline"]] == ["message", "queued", "running", "output", "completed"]
    assert {it["name"]: (it["outcome"], it["value"]) for it in report["steps"]} == dict.fromkeys(
        ("look-up", "reserve", "receipt"), ("done", None)
    )
    assert (report["waits"], report["arguments"]) == ([], None)
    text = await operator.show(keys["completed"], "--values")
    assert all(it in text for it in ('"case": "completed"', "= 40"))


async def test_webhooks_from_a_failure_to_giving_up_and_a_fresh_start(operator, store_url, clock, world, launch):
    caller = await launch(stored_app(store_url, clock, world))
    key = (await caller.gateway.start(ANN, request("completed"))).key
    events = (await caller.reaches(key, State.COMPLETED)).revision

    async def shown(condition):
        async def holds():
            return condition((await inspect_task(caller.store, key)).webhooks[0])

        await eventually(holds)
        text = await operator.show(key, "--values", "--all")
        assert not re.search("S3CRET|hunter2", text + await operator.show(key, "--json"))
        return text

    text = await shown(lambda it: it.failures == 1)
    assert f"news to hooks.example (hook): 2 events delivered, {events - 2} pending, after 3 tries" in text
    assert "ConnectionError: No answer from ***" in text
    assert "Event 3 has failed 1 time. Next try" in text
    clock.advance(86_400)
    assert f"Given up on {events - 2} events, from event 3, after 2 failures" in await shown(lambda it: it.given_up)
    world.is_down = False
    await caller.gateway.subscribe(ANN, key, HOOK.id, HOOK)
    text = await shown(lambda it: it.delivered == events)
    assert "0 pending" in text
    assert "Last error" in text
    assert "Given up" not in text


@on_sqlite
async def test_what_a_sink_of_ones_own_says_is_done_and_shown(operator, make_app, launch, clock):
    errors = [RetryAfter(40), EventRefused("No use for it."), EventRefused("Too long.", shortened=True), ReceiverGone()]

    class Hook:
        name = "hook"

        def __call__(self, site):
            return Bridge([])

        @asynccontextmanager
        async def sink(self, site):
            async def deliver(notification):
                raise errors.pop(0)

            yield deliver

    app = make_app(bridges=[Hook()])

    @app.task
    async def quick(ctx) -> str:
        await ctx.ask("go", "Go?")
        return "done"

    async def webhook():
        return (await inspect_task(caller.store, key)).webhooks[0]

    async def has_failed():
        return (await webhook()).failures

    caller = await launch(app)
    key = (await caller.gateway.start(ANN, Admission("quick", {}, subscriptions=(HOOK,)))).key
    await eventually(has_failed)
    await caller.asked(key, "go")
    await caller.cancel(key)  # a new event does not cut the pause short
    await caller.reaches(key, State.CANCELED)
    assert (len(errors), round((await webhook()).due_at - clock.time)) == (3, 40)
    clock.advance(40)

    async def is_given_up():
        return (await webhook()).given_up

    await eventually(is_given_up)
    text = await operator.show(key)
    assert "1 event skipped, 1 shortened. Event 2 was shortened. EventRefused: Too long." in text
    assert "ReceiverGone" in text


@on_sqlite
async def test_events_that_were_dropped_before_their_delivery_are_counted(operator, make_app, launch):
    app = make_app(max_events=2)

    @app.task
    async def quick(ctx) -> str:
        return "done"

    caller = await launch(app)
    key = (await caller.gateway.start(ANN, Admission("quick", {}, subscriptions=(HOOK,)))).key
    events = (await caller.reaches(key, State.COMPLETED)).revision
    text = await operator.show(key)
    assert f"Never sent: {events - 2} events" in text
    assert "Waits for a worker that has the hook bridge" in text


@on_sqlite
async def test_a_task_with_ten_thousand_steps_fits_on_two_screens(operator, app, launch, gate):
    @app.task
    async def long(ctx):
        await ctx.step("hold", gate)

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    calls = {
        ("calls", f"s{i}"): CallRecord(kind="step", value="1", attempts=1, turn=i).encode() for i in range(1, 10_001)
    }
    calls["calls", "s5000"] = CallRecord(kind="step", value="1", attempts=7, turn=5000).encode()
    header = await read_header(caller.store, key)
    chatter = tuple(said(f"line {i}", f"m{i}") for i in range(600))
    change = decide(header, Checkpoint(header.lease, calls, chatter), caller.store.now())
    assert await caller.store.commit(to_commit(change, header))
    assert "line 599" not in await operator.show(key) + await operator.show(key, "--json")
    text = await operator.show(key, "--values")
    assert len(text.splitlines()) < 70
    assert all(it in text for it in ("Steps (10,000 done)", "s10000 ", "line 599", "… 4,994 more (--all)"))
    assert re.search(r"s5000 +step +done +7", text)
    assert len((await operator.show(key, "--all")).splitlines()) > 10_600


@on_sqlite
async def test_no_text_of_a_client_reaches_the_terminal_as_codes_or_markup(operator, app, launch, clock):
    def fail(text):
        raise ValueError(text)

    @app.task
    async def echo(ctx, text: str):
        await ctx.progress(text)
        await ctx.write(text)
        await asyncio.gather(
            ctx.ask(f"q{text}", text),
            ctx.receive(f"r{text}"),
            ctx.step(f"s{text}", fail, text, retry=Retry(delay=100)),
            ctx.sleep("for ever", 1e18),
        )

    @app.task
    async def pay(ctx, text: str):
        await asyncio.gather(ctx.action(f"a{text}", fail, text), ctx.action(f"b{text}", fail, text))

    caller, outputs = Caller((await launch(app)).running, Identity(EVIL, EVIL)), []
    for name, state in (("echo", State.INPUT_REQUIRED), ("pay", State.BLOCKED)):
        hook = Subscription(EVIL, "none", EVIL, {})
        admission = Admission(name, {"text": EVIL}, said(EVIL), EVIL, subscriptions=(hook,))
        await caller.reaches(key := await caller.supervisor.create(caller.identity, admission), state)
        outputs += [await operator.show(key, *it) for it in ([], ["--all", "--values"], ["--json"])]
    outputs += [await operator("tasks", "list", *it) for it in ([], ["--json"])]
    outputs.append(await operator("tasks", "resolve", key, "--done", "--action", "other", code=1))
    for name in "ab":
        await caller.reaches(key, State.BLOCKED)
        outputs.append(await operator("tasks", "resolve", key, "--failed", EVIL, "--action", name + EVIL, "--by", EVIL))
    outputs += [await operator("tasks", "watch", key), await operator.show(key)]
    for output in outputs:
        assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", output)
        assert "[bold red]x[/nothing]" in output
        assert len(re.findall("^Waits for", output, re.MULTILINE)) <= 1


async def test_list_spans_owners_newest_first_with_filters(operator, app, launch, monkeypatch):
    for module in (indexes, sqlite_admin):
        monkeypatch.setattr(module, "SCAN_BATCH", 2)

    @app.task
    async def quick(ctx):
        pass

    @app.task
    async def quicker(ctx):
        await ctx.ask("q", "quick?", auth=True)

    running, made = (await launch(app)).running, []
    issuer = Identity("https://id.example/a", "ann")
    for index in range(12):
        caller, name = Caller(running, [ANN, BOB, OTHER_ANN, issuer][index % 4]), "quick" if index % 3 else "quicker"
        await caller.reaches(key := await caller.start(name), State.COMPLETED if index % 3 else State.INPUT_REQUIRED)
        made.append(key)

    async def listed(*options):
        return [made.index(it["id"]) for it in await operator.json("tasks", "list", *options)]

    assert await listed() == list(range(11, -1, -1))
    assert await listed("--limit", 3) == [11, 10, 9]
    assert await listed("--state", "input_required") == await listed("--unfinished") == [9, 6, 3, 0]
    assert await listed("--name", "quick", "--limit", 3) == [11, 10, 8]
    assert await listed("--owner", "acme/ann") == [8, 4, 0]
    assert await listed("--owner", "acme/ann", "--name", "quicker") == [0]
    assert await listed("--owner", "https://id.example/a/ann") == [11, 7, 3]
    assert await listed("--owner", "ann", "--state", "completed", "--limit", 4) == [11, 10, 8, 7]
    assert await listed("--tenant", "globex") == [10, 6, 2]
    text = await operator("tasks", "list", "--limit", 1)
    assert re.search(rf"{made[-1]}  completed  0 s  quick@1  https://id.example/a/ann\n.*Raise --limit", text)
    assert await operator("tasks", "list", "--name", "other") == "No task matches.\n"


async def test_watch_follows_a_task_through_a_wait_to_its_end(operator, app, launch, monkeypatch):
    @app.task
    async def ask(ctx):
        raise KeyError(await ctx.ask("word", "A word?"))

    monkeypatch.setattr(watching, "POLL_SECONDS", 0.005)
    printed, say_json = [], watching.say_json
    monkeypatch.setattr(watching, "say_json", lambda it, **options: (printed.append(it), say_json(it, **options)))
    caller = await launch(app)
    await caller.asked(key := await caller.start(), "word")
    watch = asyncio.create_task(operator("tasks", "watch", key, "--json"))
    await eventually(lambda: any("waits" in it for it in printed))
    await caller.answer(key, "word", "late")
    lines = [json.loads(line) for line in (await watch).splitlines()]
    assert [it["event"] for it in lines if "event" in it] == list(range(1, (await caller.get(key)).revision + 1))
    waited, ended = (it for it in lines if "waits" in it)
    assert (waited["waits"][0]["text"], lines[-2]["what"]) == ("A word?", "failed")
    assert "KeyError: 'late'" in ended["failure"]
