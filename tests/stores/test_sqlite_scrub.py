"""After `scrub`, no byte of a removed row is in the SQLite file or its WAL."""

import asyncio
import gzip
import random
import re
import subprocess
import sys
from contextlib import closing

import apsw
import pytest

from durabridge import Unavailable
from durabridge.stores import Owner, StoredEvent, open_store
from durabridge.stores.sqlite import scrub
from durabridge_conformance.contracts.store.support import commit, create
from tests.stored.make import HERE
from tests.support import eventually


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tasks.db"


def opened(path):
    return open_store(f"sqlite:///{path}")


def markers_in(path):
    """In another process, since closing the file here would drop SQLite's locks."""
    return len(re.findall(b"ERASED", subprocess.check_output(["cat", path, f"{path}-wal"])))


async def write_rows(store, words, seed):
    """Each row has its word in every kind of value, and is rewritten at other sizes, which makes SQLite move cells."""
    chance = random.Random(seed)

    def data(word):
        return word.encode() * chance.choice([1, 5, 20, 60, 150, 900])

    def contents(word, version):
        return {
            "header": data(word),
            "queue": word,
            "due_at": chance.random(),
            "updated_at": chance.random(),
            "events": [StoredEvent(version, data(word), lasting=chance.random() < 0.5)],
            "first_event": version,
            "records": {("calls", f"{word}{chance.randrange(3)}"): data(word)},
            "inboxes": [Owner(word, word)],
        }

    rows = {f"{chance.getrandbits(32):x}{word}": word for word in words}
    owners = {key: Owner(f"{key[:2]}{word}", word) for key, word in rows.items()}
    await asyncio.gather(
        *(create(store, key, owners[key], key, key, **contents(word, 1)) for key, word in rows.items())
    )
    for version in (2, 3):
        await asyncio.gather(
            *(store.commit(commit(version, key, **contents(word, version))) for key, word in rows.items())
        )
    return rows


async def write_and_remove(store, count, seed=1):
    """Returns the keys that are left."""
    rows = await write_rows(store, ["ERASED", "kept.."] * count, seed)
    assert all(await asyncio.gather(*(store.remove(key, 3) for key, word in rows.items() if word == "ERASED")))
    return [key for key, word in rows.items() if word != "ERASED"]


def check_integrity(path):
    with closing(apsw.Connection(str(path))) as db:
        assert db.pragma("integrity_check") == "ok"


@pytest.mark.parametrize("seed", range(3))
async def test_scrubbing_leaves_nothing_of_the_removed_rows_and_all_of_the_others(path, seed):
    """This fails on SQLite 3.54."""
    async with opened(path) as store, opened(path) as eraser:
        kept = await write_and_remove(store, 150, seed)
        before = [await store.admin.dump(key) for key in kept]
        assert markers_in(path)
        assert await eraser.admin.scrub() == scrub.DONE
        assert not markers_in(path)
        assert [await store.admin.dump(key) for key in kept] == before
        await asyncio.gather(*(store.commit(commit(4, key)) for key in kept))  # from pages that it had in its cache
        assert not markers_in(path)
    check_integrity(path)


async def test_a_process_that_never_stops_writing_can_scrub(path, monkeypatch):
    monkeypatch.setattr(scrub, "GIVE_UP_SECONDS", 0)
    monkeypatch.setattr(scrub, "TRY_MILLISECONDS", 0)
    async with opened(path) as store:
        await write_and_remove(store, 20)
        scrubbing, written = asyncio.create_task(store.admin.scrub()), []
        while not scrubbing.done():
            written += await write_rows(store, ["kept.."] * 20, seed=100 + len(written))
        assert scrubbing.result() == scrub.DONE
        assert not markers_in(path)
        assert {(await store.get(key)).version for key in written} == {3}
    check_integrity(path)


async def test_a_scrub_outwaits_the_write_of_another_process(path, monkeypatch):
    monkeypatch.setattr(scrub, "TRY_MILLISECONDS", 0)
    monkeypatch.setattr(scrub, "PAUSE_SECONDS", 0)
    tries, empty_the_wal = [], scrub.empty_the_wal
    monkeypatch.setattr(scrub, "empty_the_wal", lambda db: tries.append(empty_the_wal(db)) or tries[-1])
    async with opened(path) as store:
        await write_and_remove(store, 20)
        with closing(apsw.Connection(str(path))) as other:
            other.execute("BEGIN IMMEDIATE")
            scrubbing = asyncio.create_task(store.admin.scrub())
            await eventually(lambda: tries)
        assert (await scrubbing, tries[0]) == (scrub.DONE, False)
        assert not markers_in(path)


async def test_a_reader_that_prevents_scrubbing_is_reported(path, monkeypatch):
    monkeypatch.setattr(scrub, "GIVE_UP_SECONDS", 0)
    async with opened(path) as store:
        await create(store, header=b"ERASED")
        with closing(apsw.Connection(str(path))) as outsider:
            outsider.execute("BEGIN; SELECT * FROM rows").fetchall()
            await store.remove("aa-task", 1)
            with pytest.raises(Unavailable, match="another program is in the middle of reading"):
                await store.admin.scrub()
            assert markers_in(path)
            await create(store, "aa-next")
        monkeypatch.undo()
        assert await store.admin.scrub() == scrub.DONE
        assert not markers_in(path)


async def test_scrubbing_leaves_this_process_its_locks(path):
    """Without them, another process would take itself for the last one, and delete the WAL as it closed."""
    async with opened(path) as store:
        await store.admin.scrub()
        program = "import apsw, sys; db = apsw.Connection(sys.argv[1]); db.pragma('user_version'); db.close()"
        subprocess.run([sys.executable, "-c", program, path], check=True)
        await create(store)


async def test_nothing_is_left_of_what_format_1_deleted(path):
    path.write_bytes(gzip.decompress((HERE / "sqlite-1.db.gz").read_bytes()))
    with closing(apsw.Connection(str(path))) as db, db:
        db.executemany("INSERT INTO records VALUES (1, 'x', ?, ?)", [(str(i), b"ERASED" * i) for i in range(1000)])
    with closing(apsw.Connection(str(path))) as db:
        db.execute("DELETE FROM records WHERE section = 'x'")
    async with opened(path) as store:
        assert await store.admin.scrub() == scrub.DONE
        assert not markers_in(path)


async def test_a_file_that_was_switched_to_auto_vacuum_is_scrubbed_too(path):
    async with opened(path):
        pass
    with closing(apsw.Connection(str(path))) as db:
        db.execute("PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
    async with opened(path) as store:
        await write_and_remove(store, 100)
        assert await store.admin.scrub() == scrub.DONE
        assert not markers_in(path)
    check_integrity(path)
