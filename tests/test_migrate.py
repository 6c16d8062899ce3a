"""`durabridge migrate`, between all kinds of store."""

import gzip
import itertools
import tracemalloc
from contextlib import closing

import apsw
import pytest

from durabridge import Admission, App, Approval, File, FilePart, InvalidInput, Settings, SetupError, State, Unavailable
from durabridge.contract import Answer, Query, Subscription
from durabridge.engine.files.blobs import PIECE_BYTES, Blobs
from durabridge.engine.operating.belonging import app_of
from durabridge.engine.operating.migration import copy_all
from durabridge.engine.upkeep.retention import prune
from durabridge.stores import Owner, observe_store, open_store
from tests.operate.conftest import Operator, one_command_tree  # noqa: F401  # a fixture
from tests.postgreses import fresh_schema
from tests.stored import app as stored
from tests.stored.make import HERE, load_redis, load_sqlite
from tests.support import ANN, BOB, all_keys, said

STORES = ("sqlite", "redis", "postgres")
LARGE = bytes(range(251)) * (PIECE_BYTES // 100)
command = Operator("")


def pair(kinds):
    return pytest.param(*kinds, marks=() if set(kinds) == {"sqlite"} else pytest.mark.slow)


@pytest.fixture
def store_url():
    """`launch` would run each test on every store, and these choose their own."""


@pytest.fixture
def fresh_url(request, tmp_path):
    numbers = itertools.count()

    def fresh_url(kind="sqlite"):
        if kind == "postgres":
            return fresh_schema(request.getfixturevalue("shared_postgres").url)
        if kind == "redis":
            return f"{request.getfixturevalue('redis_url')}-{next(numbers)}"
        return f"sqlite:///{tmp_path}/{next(numbers)}.db"

    return fresh_url


def build(url, clock, ran=None, name="moving"):
    app = App(name, store=url, clock=clock, settings=Settings(poll_seconds=0.01))

    def pay(amount):
        if ran is not None:
            ran.append(amount)

    @app.task
    async def job(ctx, wait: str = "", file: File | None = None):
        await ctx.action("first", pay, 1)
        await ctx.attach("notes", LARGE if wait == "nothing" else b"\xff")
        if wait == "question":
            await ctx.ask("q", "?")
        if wait == "timer":
            await ctx.sleep("nap", 3600)
        if wait == "approval":
            await ctx.action("second", pay, 2, approval=Approval("?", approvers=["bob"]))
        return (await file.read()).decode() if file else wait

    return app


async def contents(url, clock):
    """A file's version and time only tell how it was written."""
    async with observe_store(url, clock) as store:
        dumps = [await store.admin.dump(key) for key in await all_keys(store)]
    return [(it.key, it.due_at, it.records, origin) if origin.kind == "blob" else (it, origin) for it, origin in dumps]


@pytest.fixture
async def source(fresh_url, launch, clock):
    """A stopped deployment, with a file of three pieces."""
    caller = await launch(build(url := fresh_url(), clock))
    await caller.run(wait="nothing")
    await caller.stop()
    return url


@pytest.mark.parametrize(("old", "new"), [pair(it) for it in itertools.product(STORES, STORES)])
async def test_a_stopped_deployment_moves_whole(launch, clock, fresh_url, old, new):
    source, target, ran = fresh_url(old), fresh_url(new), []
    caller, hook = await launch(build(source, clock)), Subscription("hook", "nowhere", "nowhere", {"url": "x"})
    requests = {
        wait: Admission("job", {"wait": wait}, said(wait, wait), "chat", wait, subscriptions=(hook,))
        for wait in ("nothing", "question", "timer", "approval")
    }
    keys = {wait: (await caller.gateway.start(ANN, request)).key for wait, request in requests.items()}
    states = (State.COMPLETED, State.INPUT_REQUIRED, State.SLEEPING, State.SLEEPING)
    views = [await caller.reaches(key, state) for key, state in zip(keys.values(), states, strict=True)]
    upload = await caller.gateway.upload(ANN, FilePart.of("a.txt", "text/plain", b"uploaded"))
    assert "have the source open. Stop every server" in await command("migrate", source, target, code=1)
    await caller.stop()

    await command("tasks", "show", keys["timer"], "--values", "--reason", "Ticket 7", "--store", source)
    before = await contents(source, clock)
    for _ in range(2):
        assert f"({len(before)} rows)" in await command("migrate", source, target)
    assert "Ticket 7" in await command("tasks", "audit", "--store", target)
    assert await contents(source, clock) == await contents(target, clock) == before
    with pytest.raises(SetupError, match="belongs to the app 'moving'"):
        await launch(build(target, clock, name="another"))

    caller = await launch(build(target, clock, ran))
    assert [await caller.get(key) for key in keys.values()] == views
    assert (await caller.gateway.list(ANN, Query(count=True))).total == 4
    assert (await caller.gateway.start(ANN, requests["timer"])).key == keys["timer"]
    with pytest.raises(InvalidInput, match="conversation"):
        await caller.gateway.start(BOB, requests["timer"])
    [waiting] = (await caller.gateway.inbox(BOB, Query())).items
    await caller.gateway.answer(BOB, waiting.key, {"second": Answer({"approved": True})})
    await caller.answer(keys["question"], "q", "")
    clock.advance(3600)
    assert {wait: await caller.result(key) for wait, key in keys.items()} == {wait: wait for wait in keys}
    assert ran == [2]
    assert await caller.download(keys["nothing"], "notes") == LARGE
    assert await caller.run(file=upload) == "uploaded"


@pytest.mark.parametrize(
    ("old", "new"), [pair(it) for it in [("sqlite", "sqlite"), ("sqlite", "postgres"), ("redis", "sqlite")]]
)
async def test_a_source_of_format_1_is_upgraded_and_moves(launch, clock, fresh_url, caplog, old, new):
    source, target = fresh_url(old), fresh_url(new)
    load, name = (load_sqlite, "sqlite-1.db.gz") if old == "sqlite" else (load_redis, "redis-1.json.gz")
    load(gzip.decompress((HERE / name).read_bytes()), source)
    if old == "sqlite":  # the fixture was taken under a process, whose lock file would have shown its end
        with closing(apsw.Connection(source.removeprefix("sqlite:///"))) as db:
            db.execute("DELETE FROM holders")
    assert "unchanged" not in await command("migrate", source, target)
    assert "format 2" in caplog.text

    clock.advance(3600)
    caller = await launch(stored.make_app(target, clock, stored.World()))
    tasks = (await caller.gateway.list(ANN, Query(limit=100))).items
    keys = {it.conversation_id: it.key for it in tasks}
    assert len(keys) == 16
    assert await caller.result(keys["queued"]) == "queued: uploaded"
    assert await caller.result(keys["running"]) == "running: held"


@pytest.mark.parametrize("writes", [1, 3, 6, 7])
async def test_a_copy_that_was_cut_off_runs_no_app_and_is_completed(source, fresh_url, launch, clock, writes):
    target, allowed = fresh_url(), iter(range(writes))

    def failing_soon(write):
        async def attempt(*arguments):
            if next(allowed, None) is None:
                raise Unavailable
            return await write(*arguments)

        return attempt

    async with observe_store(source) as old, open_store(target) as new:
        new.create, new.commit, new.remove = map(failing_soon, (new.create, new.commit, new.remove))
        with pytest.raises(Unavailable):
            await copy_all(old, new, lambda _: None)
    with pytest.raises(SetupError, match="holds part of a copy"):
        await launch(build(target, clock))
    assert "holds part of a copy" in await command("migrate", target, fresh_url(), code=1)
    await command("migrate", source, target)
    assert await contents(target, clock) == await contents(source, clock)
    assert await app_of((await launch(build(target, clock))).store) == "moving"


async def test_a_target_that_is_in_use_gets_nothing(source, fresh_url, launch, clock):
    await command("migrate", source, target := fresh_url())
    caller = await launch(build(target, clock))
    assert "have the target open" in await command("migrate", source, target, code=1)
    await prune(caller.store, 0)
    await caller.run()
    await caller.stop()
    before = await contents(target, clock)
    assert "The target is in use already" in await command("migrate", source, target, code=1)
    assert await contents(target, clock) == before

    await (await launch(build(others := fresh_url(), clock, name="another"))).stop()
    assert "belongs to the app 'another'" in await command("migrate", source, others, code=1)
    assert not await contents(others, clock)


async def test_a_large_file_is_never_whole_in_memory(fresh_url):
    async def pieces():
        for _ in range(32):
            yield bytes(PIECE_BYTES)

    async with open_store(source := fresh_url()) as store:
        await Blobs(store).write(Owner("acme", "ann"), pieces())
    async with observe_store(source) as old, open_store(fresh_url()) as new:
        tracemalloc.start()
        await copy_all(old, new, lambda _: None)
        _, peak = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        [file] = await all_keys(new)
        assert len(await new.records(file, "files")) == 32
    assert peak < 8 * PIECE_BYTES


async def test_a_mistake_makes_no_store(fresh_url, tmp_path):
    source, target = fresh_url(), fresh_url()
    assert "There is no store at" in await command("migrate", source, target, code=1)
    assert not list(tmp_path.iterdir())
    async with open_store(source):
        pass
    assert "no tasks" in await command("migrate", source, target, code=1)
    assert "same store" in await command("migrate", source, source, code=1)
    assert not list(tmp_path.glob("1.db*"))
