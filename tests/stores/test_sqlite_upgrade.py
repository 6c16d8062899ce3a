"""A SQLite file of format 1 is upgraded whole or not at all. `tests/stored` checks that its tasks then finish."""

import asyncio
import gzip
import os
import signal
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from durabridge import SetupError
from durabridge.stores import open_store
from durabridge.stores.sqlite import connections
from durabridge.stores.sqlite.backup import back_up
from tests.processes import ROOT
from tests.stored.make import HERE
from tests.support import all_keys, eventually

FIRST_RELEASE = "7084518"
PACKAGES = ["host", "bridges/a2a", "bridges/mcp", "bridges/control", "conformance"]

OPENER = """
import asyncio, resource, sys
from durabridge import SetupError
from durabridge.stores import format_1, open_store

def upgraded(*row, real=format_1.upgraded, rows=[]):
    rows.append(row)
    if len(rows) == 10:
        print("halfway", flush=True)
        sys.stdin.read()
    return real(*row)

async def main():
    async with open_store("sqlite:///tasks.db"):
        pass

format_1.upgraded = upgraded
if sys.argv[1:]:
    resource.setrlimit(resource.RLIMIT_FSIZE, (int(sys.argv[1]),) * 2)
try:
    asyncio.run(main())
except SetupError as error:
    sys.exit(str(error))
"""


@pytest.fixture
def path(tmp_path):
    """With enough in it that an upgrade spills out of SQLite's cache before it commits."""
    path = tmp_path / "tasks.db"
    path.write_bytes(gzip.decompress((HERE / "sqlite-1.db.gz").read_bytes()))
    with closing(apsw.Connection(str(path))) as db:
        db.execute("UPDATE tasks SET header = CAST(header || printf('%*s', 400000, '') AS BLOB) WHERE header != x''")
    return path


def contents(path):
    with closing(apsw.Connection(str(path))) as db:
        assert db.pragma("integrity_check") == "ok"
        tables = db.execute("SELECT name FROM sqlite_schema WHERE type = 'table' AND name != 'holders'").fetchall()
        return db.pragma("user_version"), {name: set(db.execute(f"SELECT * FROM {name}")) for (name,) in tables}


async def check_that_it_opens_whole(path, before):
    async with open_store(f"sqlite:///{path}") as store:
        assert await all_keys(store) == sorted(row[1] for row in before[1]["tasks"])
    format, tables = contents(path)
    assert (format, tables["events"], tables["records"]) == (2, before[1]["events"], before[1]["records"])


@pytest.fixture
async def opener(path):
    """Starts a process that opens the store, and halfway through an upgrade waits for the end of its input."""
    started = []

    async def start(*arguments):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        started.append(
            await asyncio.create_subprocess_exec(sys.executable, "-c", OPENER, *arguments, cwd=path.parent, **pipes)
        )
        return started[-1]

    yield start
    for process in started:
        if process.returncode is None:
            process.kill()
        await process.communicate()


@pytest.mark.slow
async def test_an_upgrade_that_is_killed_leaves_format_1_whole(path, opener):
    before = contents(path)
    process = await opener()
    assert await process.stdout.readline() == b"halfway\n"
    process.kill()
    await process.wait()
    assert contents(path) == before
    await check_that_it_opens_whole(path, before)


@pytest.mark.slow
@pytest.mark.parametrize("is_killed", [False, True])
async def test_those_who_open_it_meanwhile_wait_for_the_upgrade(path, opener, caplog, is_killed):
    async def keys():
        async with open_store(f"sqlite:///{path}") as store:
            return len(await all_keys(store))

    before = contents(path)
    process = await opener()
    assert await process.stdout.readline() == b"halfway\n"
    others = asyncio.gather(*(keys() for _ in range(3)))
    await eventually(lambda: caplog.text.count("Waiting for another process") == 3)
    process.kill() if is_killed else process.stdin.close()
    assert await others == [len(before[1]["tasks"])] * 3
    assert await process.wait() == (-signal.SIGKILL if is_killed else 0)
    assert caplog.text.count("Upgrading") == is_killed


@pytest.mark.slow
@pytest.mark.parametrize("room", [0.5, 1.5])
async def test_an_upgrade_without_room_says_so_and_leaves_format_1_whole(path, opener, room):
    before = contents(path)
    process = await opener(str(int(path.stat().st_size * room)))
    process.stdin.close()
    said = (await process.stderr.read()).decode()
    assert "Cannot upgrade" in said
    assert "MB free" in said
    assert contents(path) == before
    await check_that_it_opens_whole(path, before)


async def test_a_file_that_is_read_only_says_so_and_stays_as_it_is(path, monkeypatch):
    """Its mode would not stop root, so it is opened as SQLite opens one that the user may not write."""
    before = path.read_bytes()
    monkeypatch.setattr(connections.apsw, "SQLITE_OPEN_READWRITE", apsw.SQLITE_OPEN_READONLY)
    with pytest.raises(SetupError, match=r"Cannot upgrade.*may not write"):
        await open_store(f"sqlite:///{path}").__aenter__()
    assert path.read_bytes() == before


def test_a_backup_upgrades_neither_the_file_nor_the_copy(path):
    before = contents(path)
    assert back_up(path, path.with_name("copy.db")) == 16
    assert contents(path) == before
    format, tables = contents(path.with_name("copy.db"))
    assert (format, tables["events"]) == (1, before[1]["events"])


async def test_it_is_not_upgraded_under_the_first_release_which_refuses_it_afterwards(path, processes, tmp_path):
    archive = subprocess.run(["git", "archive", FIRST_RELEASE, *PACKAGES], cwd=ROOT, capture_output=True, check=False)
    if archive.returncode:
        pytest.xfail("This is a shallow clone, which lacks the first release.")
    subprocess.run(["tar", "x"], input=archive.stdout, cwd=tmp_path, check=True)
    (tmp_path / "idle.py").write_text(
        "from durabridge import App, Context\napp = App('idle')\n"
        "@app.task\nasync def nothing(ctx: Context) -> None: ...\n"
    )
    url, before = f"sqlite:///{path}", contents(path)
    old = {"PYTHONPATH": os.pathsep.join(str(tmp_path / it) for it in PACKAGES), "DURABRIDGE_STORE": url}
    worker = await processes.worker("idle.py", **old)
    with pytest.raises(SetupError, match="older durabridge have it open"):
        await open_store(url).__aenter__()
    assert contents(path)[0] == 1
    await worker.signal(signal.SIGKILL)
    await check_that_it_opens_whole(path, before)
    assert "is in store format 2" in await processes.refusal("worker", "idle.py", **old)
