"""Finished tasks go once `retention_seconds` have passed, and nothing that is still needed goes with them."""

from dataclasses import replace

from durabridge import Admission, File, FilePart, Host, State, StaticTokens
from durabridge.contract import Query, Subscription
from durabridge.engine.upkeep.retention import prune
from tests.clients import mcp_rpc
from tests.support import ANN, TOKENS, all_keys, eventually, said

DAY = 86_400


def add_tasks(app):
    @app.task
    async def echo(ctx, text: str) -> str:
        await ctx.attach("note.txt", text)
        return await ctx.step("copy", str, text)

    @app.task
    async def ask(ctx, text: str = "", file: File | None = None) -> str:
        earlier = await ctx.step("recall", len, [it.text for it in await ctx.history()])
        answer = await ctx.ask("word", "A word?")
        return f"{text} {answer} {earlier} {file and await file.read()}"

    return app


async def gone(caller, key):
    async def is_gone():
        return await caller.store.get(key) is None

    await eventually(is_gone)


async def test_nothing_goes_until_a_period_is_set_and_then_older_tasks_go_too(make_app, launch, clock):
    first = await launch(add_tasks(make_app()))
    await first.result(old := await first.start(text="old"))
    clock.advance(400 * DAY)
    await first.result(young := await first.start(text="young"))
    assert await first.result(old) == "old"
    await gone(second := await launch(add_tasks(make_app(retention_seconds=DAY))), old)
    assert await second.result(young) == "young"


async def test_a_task_that_runs_or_is_answered_after_the_period_is_intact(make_app, launch, clock):
    caller = await launch(add_tasks(make_app()), worker=False)
    upload = await caller.gateway.upload(ANN, FilePart.of("a", "text/plain", b"kept"))
    key = await caller.start("ask", text="hello", file=upload)
    clock.advance(2 * DAY)
    await launch(add_tasks(make_app(retention_seconds=DAY)))
    await gone(caller, upload)
    await caller.asked(key, "word")
    clock.advance(2 * DAY)
    await prune(caller.store, DAY)
    await caller.answer(key, "word", "there")
    await caller.reaches(key, State.COMPLETED)
    await prune(caller.store, DAY)  # the period counts from the end
    assert await caller.result(key) == "hello there 0 b'kept'"


async def test_an_earlier_turn_stays_while_a_later_one_may_replay_it(make_app, launch, clock):
    caller = await launch(add_tasks(make_app(retention_seconds=DAY)))
    first = await caller.gateway.start(ANN, Admission("echo", {"text": "a"}, said("a"), "chat"))
    await caller.result(first.key)
    second = await caller.gateway.start(ANN, Admission("ask", {}, said("b", "m2"), "chat"))
    await caller.asked(second.key, "word")
    await caller.result(behind := await caller.start(text="behind it in the index"))
    clock.advance(2 * DAY)
    await gone(caller, behind)
    await caller.answer(second.key, "word", "c")
    assert await caller.result(second.key) == " c 2 None"
    clock.advance(2 * DAY)
    await gone(caller, first.key)


async def test_uploading_again_starts_the_period_again(app, launch, clock):
    caller, file = await launch(app), FilePart.of("a", "text/plain", b"a")
    id = await caller.gateway.upload(ANN, file)
    clock.advance(2 * DAY)
    assert await caller.gateway.upload(ANN, file) == id
    await prune(caller.store, DAY)
    assert await caller.store.get(id)


async def test_a_store_is_empty_again_afterwards(app, launch, clock, store_url, request):
    caller = await launch(add_tasks(app))
    for index in range(40):
        hook = Subscription("a", "no-such-sink", "there", {})
        admission = Admission("echo", {"text": "a"}, said("a"), f"chat{index % 2}", f"key{index}")
        await caller.result(key := (await caller.gateway.start(ANN, admission)).key)
    await caller.gateway.subscribe(ANN, key, "a", hook)
    clock.advance(2 * DAY)
    await prune(caller.store, DAY)
    undelivered, outbox = sorted(await all_keys(caller.store))
    assert undelivered == key
    commit, _ = await caller.store.admin.dump(outbox)
    await caller.store.commit(replace(commit, version=commit.version + 1, due_at=None))
    clock.advance(2 * DAY)
    await prune(caller.store, DAY)
    for setting in ("app", "encryption"):
        assert await caller.store.remove(setting, 1)
    if store_url.startswith("redis"):
        keys = request.getfixturevalue("shared_redis").client.keys(f"{store_url.rpartition('=')[2]}:*")
        assert {it.rpartition(":")[2] for it in keys} <= {"format", "index", "wakes"}
    elif store_url.startswith("postgres"):
        server, schema = request.getfixturevalue("shared_postgres"), store_url.rpartition("=")[2]
        tables = ("rows", "origins", "events", "records", "inboxes", "tallies")
        assert not [it for it in tables if server.sql(f"SELECT * FROM {schema}.{it}")]
    else:
        db = caller.store.db.reader
        assert not [
            it for it in ("rows", "events", "records", "inboxes", "counts") if db.execute(f"SELECT * FROM {it}").get
        ]


async def test_mcp_says_how_long_a_finished_task_is_kept(make_app, serve, http):
    site = await serve(add_tasks(make_app(retention_seconds=DAY, auth=StaticTokens(TOKENS))))
    await site.asked(key := await site.start("ask"), "word")
    assert (await mcp_rpc(http, site.url, "tasks/get", {"taskId": key})).json()["result"]["ttlMs"] is None
    await site.answer(key, "word", "a")
    await site.result(key)
    assert (
        DAY * 1000
        <= (await mcp_rpc(http, site.url, "tasks/get", {"taskId": key})).json()["result"]["ttlMs"]
        < DAY * 1001
    )


async def test_a_page_leaves_out_a_task_that_goes_while_it_is_read(make_app, launch, clock):
    class Pruning(Host):
        async def authorize(self, identity, task, operation):
            await prune(caller.store, DAY)
            return True

    caller = await launch(add_tasks(make_app(host=Pruning)))
    await caller.run(text="old")
    await caller.asked(asking := await caller.start("ask"), "word")
    clock.advance(2 * DAY)
    assert [it.key for it in (await caller.gateway.list(ANN, Query(), content=True)).items] == [asking]
