"""What is particular to SQLite."""

import asyncio
import math
import stat
import threading
from contextlib import closing
from types import SimpleNamespace

import apsw
import pytest

from durabridge import Unavailable
from durabridge.contract import Query
from durabridge.stores import open_store
from durabridge.stores.sqlite import connections, schema, writer
from durabridge_conformance.contracts.store.support import ANN, KEY, QUEUE, commit, create, due, events
from tests.stores.opening import refusal


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tasks.db"


def opened(path):
    return open_store(f"sqlite:///{path}")


async def in_writer(store, write):
    return await store.db.writer.write(write)


async def under_way(write):
    """One turn of the loop makes the write, and the next sends it to the writer's thread."""
    writing = asyncio.create_task(write)
    await asyncio.sleep(0)
    await asyncio.sleep(0)
    return writing


async def test_commits_are_synced_and_the_files_are_private(path):
    async with opened(path) as store:
        modes = await in_writer(
            store, lambda db: [db.pragma(it) for it in ("journal_mode", "synchronous", "fullfsync")]
        )
        assert modes == ["wal", 2, 1]
        assert {stat.S_IMODE(it.stat().st_mode) & 0o077 for it in path.parent.glob("tasks.db*")} == {0}


@pytest.mark.parametrize("goes_on_writing", [True, False])
async def test_a_busy_process_hears_of_another_ones_commit(path, goes_on_writing):
    async with opened(path) as store, opened(path) as other:
        await create(store)
        heard = []
        with store.hints.watch(KEY, heard.append):
            await create(store, "aa-first")
            await store.hints.look_for_changes()
            await create(store, "aa-second")
            await other.commit(commit(2))
            for number in range(2):
                if goes_on_writing:
                    await create(store, f"aa-{number}")
                await store.hints.look_for_changes()
            assert 2 in heard


async def test_a_newer_format_is_refused_and_left_alone(path):
    async with opened(path):
        pass
    with closing(apsw.Connection(str(path))) as db:
        assert db.pragma("user_version") == schema.FORMAT
        db.pragma("user_version", 99)
    before = path.read_bytes()
    assert "format 99" in await refusal(f"sqlite:///{path}")
    assert path.read_bytes() == before


async def test_a_file_that_is_not_ours_is_left_alone(path):
    with closing(apsw.Connection(str(path))) as db:
        db.execute("CREATE TABLE tasks (title)")
    before = path.read_bytes()
    assert "another program's database" in await refusal(f"sqlite:///{path}")
    assert path.read_bytes() == before
    path.write_text("my notes\n" * 100)
    assert "not a database" in await refusal(f"sqlite:///{path}")
    assert path.read_text() == "my notes\n" * 100


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("tasks.db", "as a URL"),
        ("sqlite://tasks.db", "three slashes"),
        ("sqlite:///tasks.db?mode=ro", "no options"),
        ("sqlite:///:memory:", "would not survive"),
        ("sqlite:///", "names no file"),
        ("sqlite:///missing/tasks.db", "does not exist"),
        ("sqlite:///.", "is a folder"),
        ("mysql://ann:hunter2@db/tasks", "no store for mysql://"),
    ],
)
async def test_a_store_that_cannot_be_opened_says_why(url, cause, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    message = await refusal(url)
    assert cause in message
    assert "hunter2" not in message
    assert not list(tmp_path.iterdir())


async def test_many_can_open_a_new_file_at_once(tmp_path):
    for round in range(10):
        path = tmp_path / f"{round}.db"
        for db in await asyncio.gather(*(asyncio.to_thread(connections.prepare, path) for _ in range(6))):
            assert db.pragma("user_version") == schema.FORMAT
            db.close()


async def as_one_batch(store, writes):
    """Holds the writer until all the writes have queued up behind it."""
    holding, release = threading.Event(), threading.Event()
    store.db.writer.write(lambda db: (holding.set(), release.wait()))
    await asyncio.to_thread(holding.wait)
    outcomes = asyncio.gather(*writes, return_exceptions=True)
    await asyncio.sleep(0)
    release.set()
    return await outcomes


async def test_writes_that_queue_up_share_one_transaction(path):
    async with opened(path) as store:
        commits = []
        await in_writer(store, lambda db: db.set_commit_hook(lambda: commits.append(1) or False))
        commits.clear()
        await as_one_batch(store, [create(store, f"aa{i}") for i in range(100)])
        assert len(commits) == 2  # the one that held the writer, and the hundred


async def test_a_write_that_fills_the_disk_fails_alone(path):
    async with opened(path) as store:
        await in_writer(store, lambda db: db.pragma("max_page_count", 200))
        writes = [create(store, f"aa{i}", records={("files", "f"): bytes(10**7 if i == 2 else 1)}) for i in range(5)]
        outcomes = await as_one_batch(store, writes)
        assert isinstance(outcomes.pop(2), Unavailable)
        assert outcomes == ["aa0", "aa1", "aa3", "aa4"]
        assert await store.get("aa2") is None


async def test_a_held_write_lock_gives_an_error_and_then_recovery(path):
    async with opened(path) as store:
        await in_writer(store, lambda db: db.set_busy_timeout(10))
        with closing(apsw.Connection(str(path))) as db:
            db.set_busy_timeout(5000)
            db.execute("BEGIN IMMEDIATE")
            with pytest.raises(Unavailable):
                await create(store)
            assert await store.get(KEY) is None
        assert await create(store) == KEY


async def test_a_lease_ends_with_its_process_and_not_before(path):
    async with opened(path) as holder, opened(path) as other:
        await create(holder)
        await holder.commit(commit(2, lease="mine", due_at=holder.now() + 3600))
        # Another process's commit must not make it the holder.
        await other.commit(commit(3, lease="mine", expected_lease="mine"))
        await other.call_the_roll()
        assert not await due(other, 1)
        holder.presence.close()
        await other.call_the_roll()
        assert await due(other, 1) == [KEY]
    assert not list(path.with_name("tasks.db-locks").iterdir())


async def test_work_does_not_grow_with_what_is_stored(path):
    """Counts SQLite's own instructions, which unlike time do not vary from run to run."""

    async def cost(store, version):
        ticks = []
        store.db.reader.set_progress_handler(lambda: ticks.append(1) or False, 1)
        await in_writer(store, lambda db: db.set_progress_handler(lambda: ticks.append(1) or False, 1))
        assert await store.commit(commit(version, events=events(10**6 + version), records={("calls", "z"): b""}))
        await store.queues()
        await store.admin.count("blocked")
        await store.due(QUEUE, 5)
        await store.due(QUEUE, 5, owner=ANN)
        await store.list(ANN, Query(limit=5))
        await store.events(KEY, 10, 5)
        await store.events(KEY, 0, 10**7, lasting_only=True)
        await store.list(ANN, Query(conversation_id="chat", limit=5))
        await create(store, f"new{version}", conversation="chat", idempotency_key=str(version))
        assert await store.remove(f"new{version}", 1, ["running"])
        assert await store.remove(await create(store, f"new{version}"), 1)
        return len(ticks)

    async with opened(path) as store:
        await create(store)
        costs = []
        for version, ids in ((2, range(1, 100)), (4, range(100, 3000))):
            await asyncio.gather(*(create(store, f"aa{i}", conversation="chat", due_at=i, updated_at=i) for i in ids))
            await store.commit(commit(version, events=events(*ids), records={("calls", str(i)): b"" for i in ids}))
            costs.append(await cost(store, version + 1))
        assert costs[1] < costs[0] * 1.2


async def test_a_write_that_succeeded_while_the_loop_was_blocked_is_not_reported_as_failed(path, monkeypatch):
    async with opened(path) as store:
        writing = await under_way(create(store))
        store.db.writer.write_and_wait(lambda db: None)  # blocks the loop until the write is done
        monkeypatch.setattr(writer, "time", SimpleNamespace(monotonic=lambda: math.inf))
        await store.db.writer.fail_overdue()
        monkeypatch.undo()
        assert await writing == KEY


async def test_a_write_behind_a_disk_that_hangs_fails_in_time_and_is_not_made_later(path, monkeypatch):
    async with opened(path) as store:
        holding, release = threading.Event(), threading.Event()
        stuck = store.db.writer.write(lambda db: (holding.set(), release.wait()))
        await asyncio.to_thread(holding.wait)
        writing = await under_way(create(store))
        monkeypatch.setattr(writer, "time", SimpleNamespace(monotonic=lambda: math.inf))
        with pytest.raises(Unavailable):
            await writing
        monkeypatch.undo()
        release.set()
        assert isinstance(stuck.exception(), TimeoutError)
        await create(store, "aa-next")
        assert await store.get(KEY) is None


async def test_a_write_to_a_closed_store_fails_at_once(path):
    async with opened(path) as store:
        pass
    with pytest.raises(Unavailable):
        await create(store)
