"""A store belongs to one app."""

import asyncio
import gzip
from contextlib import AsyncExitStack

import pytest

from durabridge import App, SetupError
from durabridge.engine.operating.belonging import app_of
from tests.operate.conftest import on_sqlite
from tests.stored.make import HERE, load_sqlite
from tests.support import all_keys


def reporting(name, url, **options):
    app = App(name, store=url, **options)

    @app.task
    async def report() -> str:
        return name

    return app


async def test_another_app_is_refused_and_told_what_to_do(launch, store_url):
    sales = await launch(reporting("sales", store_url), worker=False)
    key = await sales.start()
    for _ in ("while it runs", "and after"):
        with pytest.raises(SetupError) as refusal:
            await launch(reporting("stock room", store_url))
        await sales.stop()
    for part in ("belongs to the app 'sales'", "--store sqlite:///stock-room.db", "store_as='sales'"):
        assert part in str(refusal.value)
    assert await (await launch(reporting("sales", store_url))).result(key) == "sales"


@on_sqlite
async def test_an_app_that_is_renamed_or_shares_on_purpose_has_the_tasks(launch, sqlite_url):
    key = await (await launch(reporting("sales", sqlite_url), worker=False)).start()
    renamed = await launch(reporting("revenue", sqlite_url, store_as="sales"))
    assert await renamed.result(key) == "revenue"
    assert await app_of(renamed.store) == "sales"


async def test_of_apps_that_start_at_once_one_gets_the_store(store_url):
    names = ["a", "b", "c"] * 2
    async with AsyncExitStack() as stack:
        starts = [reporting(name, store_url).running(worker=False, bridges=False) for name in names]
        outcomes = await asyncio.gather(*map(stack.enter_async_context, starts), return_exceptions=True)
        started = [name for name, it in zip(names, outcomes, strict=True) if not isinstance(it, SetupError)]
        store = outcomes[names.index(started[0])].store
        assert started == [await app_of(store)] * 2


@on_sqlite
async def test_an_old_store_goes_to_the_first_app_which_is_told_of_tasks_that_it_lacks(launch, sqlite_url, caplog):
    load_sqlite(gzip.decompress((HERE / "sqlite-1.db.gz").read_bytes()), sqlite_url)
    caller = await launch(reporting("sales", sqlite_url), worker=False)
    assert "has unfinished tasks that this app lacks: order." in caplog.text
    assert "store_as='sales'" in caplog.text
    assert await all_keys(caller.store)
    with pytest.raises(SetupError, match="belongs to the app 'sales'"):
        await launch(reporting("stored", sqlite_url))
