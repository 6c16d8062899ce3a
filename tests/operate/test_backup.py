"""Backups, and restores by the very commands that the manual gives."""

import asyncio
import errno
import os
import re
import shutil
import signal
import stat
import subprocess
from pathlib import Path

import pytest

from durabridge import App, State
from durabridge.contract import Answer, Query
from durabridge.engine.operating.survey import Filter, newest
from durabridge.stores import observe_store
from tests import redises as redis_tools
from tests.apps.crashing import five_steps
from tests.operate.conftest import Operator, on_sqlite
from tests.processes import APPS, ROOT
from tests.stored.app import World, make_app
from tests.stored.make import every_state
from tests.support import eventually


def restore(folder, word):
    pages = "".join((ROOT / "docs/reference" / page).read_text() for page in ("sqlite.md", "redis.md"))
    blocks = re.findall(r"```sh\n(old=.*?)```", pages, re.DOTALL)
    [commands] = [it for it in blocks if word in it]
    for _ in range(2):  # as pasted, and a second restore must work as the first did
        done = subprocess.run(["sh", "-c", commands], cwd=folder, capture_output=True, check=True)
        assert not done.stderr


@on_sqlite
async def test_a_backup_taken_under_writes_is_restored_and_finished(processes, launch, tmp_path):
    url, target = f"sqlite:///{tmp_path}/durabridge.db", f"{APPS}/crashing.py:app"
    app = App("crashing", store=url)
    app.task(five_steps)
    caller, worker, started = await launch(app, worker=False), await processes.worker(target), []

    async def start_tasks():
        while len(started) < 200:
            started.append(await caller.start(label=str(len(started))))

    await caller.until(first := await caller.start(label="first"), lambda status: status.text == "halfway")
    starting = asyncio.create_task(start_tasks())
    await eventually(lambda: len(started) > 5)
    before = {first, *started}
    await Operator(url)("backup", tmp_path / "backup.db")
    starting.cancel()
    await asyncio.wait([starting])
    late = await caller.start(label="late")
    await caller.stop()
    await worker.signal(signal.SIGKILL)
    assert (tmp_path / "durabridge.db-wal").stat().st_size
    assert [(it.name, stat.S_IMODE(it.stat().st_mode)) for it in tmp_path.glob("*backup*")] == [("backup.db", 0o600)]

    restore(tmp_path, "backup.db")
    async with observe_store(url) as store:
        assert await store.admin.other_processes() == 0
    await processes.worker(target, RELEASED="1")
    caller = await launch(app, worker=False)
    restored = {it.key for it in (await caller.supervisor.list(caller.identity, Query(limit=10_000))).items}
    assert before <= restored
    assert late not in restored
    for key in restored:
        assert len(await caller.result(key)) == 5
    assert (tmp_path / "ran.log").read_text().count("first 0") == 1


@on_sqlite
async def test_an_action_that_came_after_the_backup_is_dispatched_again_with_its_key(
    operator, keys, store_url, clock, launch, tmp_path
):
    await operator("backup", tmp_path / "backup.db")
    world = World()
    for url in (store_url, f"sqlite:///{tmp_path}/backup.db"):
        caller = await launch(make_app(url, clock, world))
        await caller.supervisor.answer(keys["approval"], {"pay": Answer({"approved": True}, by="bob")}, None)
        await caller.result(keys["approval"])
    assert world.references == [world.references[0]] * 2


@on_sqlite
@pytest.mark.parametrize("has_links", [True, False])
async def test_nothing_is_overwritten_unasked_or_left_half_written(operator, keys, tmp_path, monkeypatch, has_links):
    def fail(*arguments):
        raise OSError(errno.EIO, "Input/output error")

    if not has_links:
        monkeypatch.setattr(os, "link", fail)
    (folder := tmp_path / "backups").mkdir()
    file = folder / "a.db"
    assert (await operator.json("backup", file))["tasks"] == len(keys)
    file.write_text("precious")
    (folder / "b.db-wal").touch()
    for target, cause in [
        (folder, "is a folder"),
        (folder / "missing" / "a.db", "does not exist"),
        (folder / "b.db", "is in the way"),
        (tmp_path / "tasks.db", "the store itself"),
        (tmp_path / "tasks.db-wal", "the store itself"),
    ]:
        assert cause in await operator("backup", target, "--force", code=1)
    assert "pass --force" in await operator("backup", file, code=1)
    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", lambda _: (folder / "c.db").write_text("theirs"))  # as the copy is finished
        assert "File exists" in await operator("backup", folder / "c.db", code=1)
        patch.setattr(os, "fsync", fail)
        assert "Input/output error" in await operator("backup", file, "--force", code=1)
    assert {it.name: it.read_text() for it in folder.iterdir()} == {
        "a.db": "precious",
        "b.db-wal": "",
        "c.db": "theirs",
    }
    assert "Backed up 16 tasks" in await operator("backup", file, "--force")
    assert len(await operator.json("tasks", "list", "--store", f"sqlite:///{file}")) == 16


@on_sqlite
async def test_a_redis_snapshot_is_restored_as_the_manual_says(redises, clock, launch):
    server = redises.server()
    program = Path(redis_tools.program())
    cli = shutil.which(program.name.replace("server", "cli"), path=str(program.parent))
    async with every_state(server.url, clock, World(is_down=True)) as keys:
        command = [cli, "-p", str(server.port), "--rdb", "backup.rdb"]
        await asyncio.to_thread(subprocess.run, command, cwd=server.folder, check=True, capture_output=True)
    await Operator(server.url)("tasks", "cancel", keys["queued"])
    server.kill()
    restore(server.folder, "backup.rdb")
    for _ in range(2):  # it must also survive the next restart
        server.start()
        async with observe_store(server.url) as store:
            assert len(await newest(store, Filter(), 100)) == len(keys)
        server.kill()
    server.start()
    clock.advance(11)
    caller = await launch(make_app(server.url, clock, World()))
    for case in ("queued", "running"):
        await caller.reaches(keys[case], State.COMPLETED)
