"""A task's records and content are read in batches, between which other work goes on."""

import asyncio

import pytest

from durabridge.stores import StoredEvent, open_store
from durabridge.stores.redis import reads
from durabridge.stores.sqlite import database, writes
from durabridge_conformance.contracts.store.support import KEY, commit, create

MANY, LARGE = (900, 100), (60, 20_000)


@pytest.fixture(params=["sqlite", pytest.param("redis", marks=pytest.mark.slow)])
def store_url(request):
    """PostgreSQL's batches are cut by the server, and have their own test."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
async def store(store_url, stack, monkeypatch):
    for module in (reads, database):
        monkeypatch.setattr(module, "BATCH_ROWS", 100)
        monkeypatch.setattr(module, "BATCH_BYTES", 50_000)
    return await stack.enter_async_context(open_store(store_url))


@pytest.fixture(params=["records", "lasting_events"])
def fill(request, store):
    """Gives the read, and what it should find."""

    async def fill(count, size):
        values = [str(number).encode().ljust(size) for number in range(count)]
        records = {"é\0" * (number % 3) + str(number or ""): value for number, value in enumerate(values)}
        events = [StoredEvent(id, value, True) for id, value in enumerate(values, 1)]
        calls = {("calls", name): value for name, value in records.items()}
        await create(store, state="completed", records=calls, events=events)
        if request.param == "records":
            return store.records(KEY, "calls"), records
        return store.events(KEY, 0, count - 1, lasting_only=True), dict(enumerate(values[:-1], 1))

    return fill


@pytest.mark.parametrize("shape", [MANY, LARGE])
async def test_other_reads_are_answered_during_a_long_one(store, fill, shape):
    read, expected = await fill(*shape)
    reading = asyncio.create_task(read)
    answered = 0
    while not reading.done():
        await store.get(KEY)
        await asyncio.sleep(0)
        answered += 1
    assert answered >= 4
    assert await reading == expected


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
async def test_a_short_read_on_sqlite_never_waits(fill):
    read, expected = await fill(100, 10)
    with pytest.raises(StopIteration) as stopped:
        read.send(None)
    assert stopped.value.value == expected


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("shape", [MANY, LARGE])
async def test_a_long_read_on_sqlite_hides_no_commit_from_other_reads(store, fill, shape):
    read, _ = await fill(*shape)
    read.send(None)  # to its first pause
    assert await store.commit(commit(2))
    assert (await store.get(KEY)).version == 2
    read.close()


async def test_a_task_that_is_removed_during_a_read_is_not_read_in_part(store, store_url, fill):
    read, _ = await fill(*MANY)
    reading = asyncio.create_task(read)
    await asyncio.sleep(0)
    if store_url.startswith("sqlite"):  # on the loop, so that the read cannot finish first
        store.db.writer.write_and_wait(lambda db: writes.remove(KEY, 1, (), db))
    else:
        assert await store.remove(KEY, 1)
    assert not await reading
