"""Today's code opens a store that was written earlier, and finishes its tasks."""

import gzip
from contextlib import closing

import apsw
import pytest

from durabridge import App, Done, SetupError, State
from durabridge.contract import LISTED_STATES, Answer, Query
from durabridge.engine.operating.census import take_census
from durabridge.engine.operating.inspection import inspect_task
from durabridge.engine.operating.survey import Filter, newest
from durabridge.engine.upkeep.retention import prune
from durabridge.stores import observe_store, open_store, upgrade_store
from durabridge.stores.encryption import new_key_text
from durabridge.stores.redis.layout import FORMAT
from durabridge.stores.sqlite import schema
from tests.stored.app import World, make_app
from tests.stored.make import HERE, load_redis, load_sqlite, request
from tests.support import ANN, BOB, all_keys, eventually

FIXTURES = sorted(it.name for it in HERE.glob("*.gz"))


@pytest.fixture(params=FIXTURES)
def store_url(request):
    kind = request.param.partition("-")[0]
    url = request.getfixturevalue(f"{kind}_url")
    {"sqlite": load_sqlite, "redis": load_redis}[kind](gzip.decompress((HERE / request.param).read_bytes()), url)
    return url


def test_the_present_formats_have_fixtures():
    assert {f"sqlite-{schema.FORMAT}.db.gz", f"redis-{FORMAT}.json.gz"} <= set(FIXTURES)


def test_the_fixtures_do_not_say_where_they_were_made():
    assert not [name for name in FIXTURES if b"/app.py" in gzip.decompress((HERE / name).read_bytes())]


@pytest.mark.parametrize("store_url", [it for it in FIXTURES if "-1." in it], indirect=True)
async def test_neither_a_reader_nor_a_start_that_is_refused_upgrades_a_store(store_url):
    with pytest.raises(SetupError, match="begun without one"):
        async with App("stored", store=store_url, encryption_key=new_key_text()).running(bridges=False):
            pass
    for _ in range(2):
        with pytest.raises(SetupError, match="durabridge upgrade"):
            async with observe_store(store_url):
                pass
    assert [await upgrade_store(store_url) for _ in range(2)] == [True, False]
    async with observe_store(store_url) as store:
        assert await all_keys(store)


async def test_tasks_in_every_state_are_finished(store_url, clock, launch):
    clock.advance(1)
    idle = await launch(make_app(store_url, clock, World()), worker=False)
    found = {it.task.conversation_id: it.task for it in await newest(idle.store, Filter(), 100)}
    keys = {case: task.key for case, task in found.items()}
    assert {task.status.listed_state for task in found.values()} == LISTED_STATES
    assert (await idle.gateway.list(ANN, Query(count=True))).total == len(found) == 16
    assert (await take_census(idle.store)).blocked == 1
    assert (await idle.gateway.start(ANN, request("timer"))).key == keys["timer"]
    assert await idle.download(keys["completed"], "receipt") == b"\x00\xff"
    assert "KeyError: 'secret'" in await idle.supervisor.problem(keys["crashed"])
    assert (await idle.get(keys["failed"])).status.text == "Out of stock."
    assert [it.by for it in (await inspect_task(idle.store, keys["blocked"])).interventions] == ["olga"]

    app = make_app(store_url, clock, world := World())
    caller = await launch(app)
    await caller.answer(keys["question"], "colour", "red")
    await caller.answer(keys["sign-in"], "login", "in")
    await app.send(keys["signal"], "shipped", "today")
    await app.resolve(keys["blocked"], "pay", Done("paid"), by="olga")
    [asking] = (await caller.gateway.inbox(BOB, Query())).items
    await caller.gateway.answer(BOB, asking.key, {"pay": Answer({"approved": True})})
    for case in ("question", "sign-in", "signal", "blocked", "approval", "queued"):  # before their leases could run out
        await caller.result(keys[case])
    await caller.reaches(keys["canceling"], State.CANCELED)
    clock.advance(3600)

    results = {"completed": "done", "question": "red", "sign-in": "in", "timer": "done", "signal": "today"}
    results |= {"retry": "reached", "poll": "found", "approval": "reached", "blocked": "paid"}
    results |= {"running": "held", "queued": "uploaded"}
    assert {case: (await caller.result(keys[case])).removeprefix(f"{case}: ") for case in results} == results
    # Nothing that was recorded ran again.
    assert sorted(world.calls) == ["look up queued", "release canceling", "reserve queued"]
    assert len(world.references) == 1

    async def hook_is_done():
        [hook] = (await inspect_task(caller.store, keys["completed"])).webhooks
        return not hook.pending

    await eventually(hook_is_done)
    assert world.delivered == list(range(3, found["completed"].revision + 1))
    await prune(caller.store, 0)
    assert not await all_keys(caller.store)


@pytest.mark.parametrize("store_url", [it for it in FIXTURES if it.startswith("sqlite")], indirect=True)
async def test_an_old_file_gets_the_schema_of_a_new_one(store_url, tmp_path):
    async def schema_of(url):
        async with open_store(url):
            with closing(apsw.Connection(url.removeprefix("sqlite:///"))) as db:
                return db.execute("SELECT name, sql FROM sqlite_schema ORDER BY name").fetchall()

    assert await schema_of(store_url) == await schema_of(f"sqlite:///{tmp_path}/new.db")
