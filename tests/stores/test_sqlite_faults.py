"""The SQLite file goes missing, its disk fills up, or a reader holds on to it, while it is served."""

import asyncio
import resource
import shutil
import signal
import sys
from contextlib import closing
from types import SimpleNamespace

import apsw
import pytest

from durabridge import SetupError, Unavailable
from durabridge.stores import observe_store, open_store
from durabridge.stores.sqlite import connections, upkeep, writer
from durabridge.stores.sqlite.backup import back_up
from durabridge.stores.sqlite.files import size_of
from durabridge_conformance.contracts.store.support import create
from tests.clients import a2a_rpc, http_client
from tests.processes import APPS
from tests.support import eventually

APP = APPS / "crashing.py"


@pytest.fixture
def path(tmp_path):
    (tmp_path / "data").mkdir()
    return tmp_path / "data" / "tasks.db"


@pytest.fixture(autouse=True)
def frequent_upkeep(monkeypatch):
    monkeypatch.setattr(writer, "UPKEEP_SECONDS", 0.01)


def opened(path):
    return open_store(f"sqlite:///{path}")


def beside(path, suffix):
    return path.with_name(path.name + suffix)


def keys_in(path):
    with closing(apsw.Connection(str(path))) as db:
        assert db.pragma("integrity_check") == "ok"
        return {key for (key,) in db.execute("SELECT key FROM rows WHERE kind = 'task'")}


def replace_with_backup(path):
    back_up(path, beside(path, ".backup"))
    beside(path, ".backup").replace(path)


def overwrite_with_backup(path):
    back_up(path, beside(path, ".backup"))
    shutil.copyfile(beside(path, ".backup"), path)


MISHAPS = {
    "deleted": lambda path: path.unlink(),
    "wal deleted": lambda path: beside(path, "-wal").unlink(),
    "shm deleted": lambda path: beside(path, "-shm").unlink(),
    "folder deleted": lambda path: shutil.rmtree(path.parent),
    "moved": lambda path: path.rename(beside(path, ".moved")),
    "wal moved": lambda path: beside(path, "-wal").rename(beside(path, ".moved")),
    "folder moved": lambda path: path.parent.rename(path.parent.with_name("moved")),
    "replaced": replace_with_backup,
    "overwritten": overwrite_with_backup,
}


@pytest.mark.parametrize("mishap", MISHAPS)
async def test_no_write_is_acknowledged_once_a_file_is_not_in_its_place(path, mishap, caplog):
    async with opened(path) as store:
        await create(store, "aa-before")
        MISHAPS[mishap](path)
        for key in ("aa-after", "aa-later"):
            with pytest.raises(Unavailable):
                await create(store, key)
        with pytest.raises(Unavailable):
            await store.admin.check_ready()
    [message] = caplog.messages
    assert str(path) in message
    assert "Stop all processes" in message


async def test_a_commit_during_which_the_file_is_deleted_is_not_acknowledged(path):
    def write(db):
        db.execute("INSERT INTO holders VALUES ('any')")
        db.set_commit_hook(lambda: path.unlink(missing_ok=True) or False)

    async with opened(path) as store:
        with pytest.raises(Unavailable):
            await store.db.write(write)


@pytest.mark.parametrize("mishap", ["wal deleted", "shm deleted", "moved", "folder moved", "replaced"])
async def test_what_was_acknowledged_is_in_the_file_afterwards_wherever_that_is(path, mishap):
    async with opened(path) as store:
        await create(store, "aa-before")
        MISHAPS[mishap](path)
    moved = {"moved": beside(path, ".moved"), "folder moved": path.parent.with_name("moved") / path.name}
    assert keys_in(moved.get(mishap, path)) == {"aa-before"}


async def test_the_log_of_a_replaced_file_is_not_applied_to_the_new_one(path):
    async with opened(path) as store:
        await create(store, "aa-backed-up")
        back_up(path, beside(path, ".backup"))
        await asyncio.gather(*(create(store, f"aa{i}") for i in range(200)))
        beside(path, ".backup").replace(path)
    assert keys_in(path) == {"aa-backed-up"}


@pytest.mark.parametrize("mishap", ["deleted", "wal deleted", "shm deleted", "replaced"])
async def test_nobody_else_opens_the_path_until_the_process_with_the_old_files_has_stopped(path, mishap):
    async with opened(path):
        MISHAPS[mishap](path)
        files = set(path.parent.iterdir())
        for opening in (opened(path), observe_store(f"sqlite:///{path}")):
            with pytest.raises(SetupError, match="Stop that process first"):
                await opening.__aenter__()
        with pytest.raises(SetupError, match="Stop that process first"):
            back_up(path, beside(path, ".copy"))
        assert set(path.parent.iterdir()) == files
    async with opened(path) as store:
        await create(store)


async def test_a_process_whose_folder_was_deleted_leaves_a_new_store_there_alone_as_it_stops(path):
    old = opened(path)
    await old.__aenter__()
    shutil.rmtree(path.parent)
    path.parent.mkdir()
    async with opened(path) as new:
        await old.__aexit__(None, None, None)
        await create(new, "aa-new")
    assert keys_in(path) == {"aa-new"}


async def is_ready(store):
    try:
        await store.admin.check_ready()
    except Unavailable:
        return False
    return True


async def test_a_store_with_no_room_is_not_ready_until_there_is_room_again(path):
    async def allow_pages(count):
        await store.db.write(lambda db: db.pragma("max_page_count", count))

    async with opened(path) as store:
        await allow_pages(40)
        with pytest.raises(Unavailable):
            await create(store, records={("files", "f"): bytes(upkeep.TRIAL_BYTES)})
        await create(store, "aa-small")
        assert not await is_ready(store)
        await allow_pages(10**6)
        await eventually(lambda: is_ready(store))
        assert not store.db.read("SELECT * FROM records")


async def test_a_full_disk_fails_readiness_before_any_write_does(path, monkeypatch):
    async with opened(path) as store:
        monkeypatch.setattr(shutil, "disk_usage", lambda path: SimpleNamespace(free=0))
        assert not await is_ready(store)
        monkeypatch.undo()
        assert await is_ready(store)


async def test_the_wal_shrinks_once_a_reader_lets_go(path):
    async with opened(path) as store:
        with closing(apsw.Connection(str(path))) as outsider:
            outsider.execute("BEGIN; SELECT * FROM rows").fetchall()
            for i in range(10):
                await create(store, f"aa{i}", records={("files", "f"): bytes(2**20)})
            assert size_of(beside(path, "-wal")) > connections.WAL_BYTES
        await eventually(lambda: size_of(beside(path, "-wal")) == 0)


class Server:
    def __init__(self, process, http):
        self.process, self.http, self.acknowledged = process, http, set()

    async def start_a_task(self, text="label"):
        message = {"messageId": f"m{len(self.acknowledged)}", "role": "ROLE_USER", "parts": [{"text": text}]}
        params = {"message": message, "configuration": {"returnImmediately": True}}
        reply = (await a2a_rpc(self.http, self.process.url, "SendMessage", params)).json()
        if "result" in reply:
            self.acknowledged.add(reply["result"]["task"]["id"])
        return "result" in reply

    async def probe(self, name="readyz"):
        return (await self.http.get(f"{self.process.url}/{name}")).status_code


@pytest.fixture
async def server(processes, path):
    async with http_client(None) as http:
        yield Server(await processes.serve(APP, DURABRIDGE_STORE=f"sqlite:///{path}"), http)


async def test_a_server_whose_wal_is_deleted_saves_its_tasks_and_refuses_more(server, processes, path):
    for _ in range(5):
        assert await server.start_a_task()
    beside(path, "-wal").unlink()
    assert not await server.start_a_task()
    assert (await server.probe("livez"), await server.probe()) == (200, 503)
    assert "Stop that process first" in await processes.refusal("worker", APP, DURABRIDGE_STORE=f"sqlite:///{path}")
    await server.process.signal(signal.SIGKILL)
    assert keys_in(path) >= server.acknowledged
    assert server.process.log.read_text().count("was deleted, moved or replaced while in use") == 1


@pytest.mark.skipif(sys.platform != "linux", reason="It limits the size of another process's files.")
async def test_a_server_whose_files_cannot_grow_is_ready_again_when_they_can(server, path):
    def limit_files(size):
        resource.prlimit(server.process.process.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    async def is_refused():
        return not await server.start_a_task("x" * 20_000)

    async def has_recovered():
        return await server.probe() == 200

    limit_files(250_000)
    await eventually(is_refused)
    assert await server.probe() == 503
    limit_files(resource.RLIM_INFINITY)
    await eventually(has_recovered)
    assert await server.start_a_task()
    await server.process.signal(signal.SIGKILL)
    assert keys_in(path) >= server.acknowledged
