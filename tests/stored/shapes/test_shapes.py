"""Tasks that release 0.1.0 left in the middle of branches, errors, approvals and undos finish under today's code."""

import gzip

import pytest

from durabridge import State
from durabridge.contract import Query
from tests.stored.make import load_redis, load_sqlite
from tests.stored.shapes.app import World, make_app
from tests.stored.shapes.make import HERE
from tests.support import ANN

pytestmark = pytest.mark.parametrize("store_url", ["sqlite", "redis"], indirect=True)  # the stores of that release


@pytest.fixture
async def reopened(store_url, clock, launch):
    is_sqlite = store_url.startswith("sqlite")
    data = gzip.decompress((HERE / ("sqlite-1.db.gz" if is_sqlite else "redis-1.json.gz")).read_bytes())
    (load_sqlite if is_sqlite else load_redis)(data, store_url)
    clock.advance(1)
    caller = await launch(app := make_app(store_url, clock, world := World(is_down=False)))
    keys = {task.manifest.name: task.key for task in (await caller.supervisor.list(ANN, Query())).items}
    return app, caller, world, keys


async def test_they_finish_and_repeat_nothing(reopened):
    app, caller, world, keys = reopened
    written = (await caller.get(keys["branches"])).content.reply.text
    results = {"branches": f"{written}yes", "race": "yes", "values": "2026-01-02"}
    results["errors"] = "Step 'fails' failed with KeyError: 'stock'"
    for name, result in results.items():
        await caller.answer(keys[name], "q", "yes")
        assert await caller.result(keys[name]) == result
    await caller.answer(keys["approved"], "q", {"approved": True})
    assert await caller.result(keys["approved"]) == "paid"
    await app.resume(keys["half_undone"])
    assert (await caller.reaches(keys["half_undone"], State.FAILED)).status.text == "No."
    await caller.answer(keys["executor"], "turn-1-input", "more")
    await caller.result(keys["executor"])
    assert world.calls == ["paid", "first", "second turn"]


@pytest.mark.parametrize("is_slow_again", [True, False])
async def test_a_timeout_that_it_did_not_record_is_right_or_blocked(reopened, is_slow_again):
    _, caller, world, keys = reopened
    world.is_down = is_slow_again
    await caller.answer(keys["timed_out"], "q", "yes")
    if is_slow_again:
        assert await caller.result(keys["timed_out"]) == "10"
    else:
        assert "did not reach 'fallback'" in await caller.problem(keys["timed_out"])
