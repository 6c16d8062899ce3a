"""`durabridge doctor`, and every command on a store that is wrong or unwell."""

import sys
from contextlib import closing
from decimal import Decimal

import apsw
import pytest
from pydantic import ConfigDict, TypeAdapter, create_model

from durabridge import App
from durabridge.engine.values.digests import digest
from durabridge.server import bridges
from durabridge.stores import open_store
from durabridge.stores.sqlite import connections, health
from durabridge_conformance.contracts.store.support import create
from tests.operate.conftest import on_sqlite
from tests.stored.app import make_app as stored_app

COMMANDS = [
    *(["tasks", it, "ab"] for it in ("show", "watch", "cancel")),
    ["tasks", "resolve", "ab", "--resume"],
    ["tasks", "list"],
    ["tasks", "prune", "--older-than", "1d"],
    ["doctor"],
]


async def found(operator, *arguments, code=1):
    report = await operator.json("doctor", *arguments, code=code)
    assert report["ok"] == (not code)
    return "\n".join(f"{it['level']} {it['check']}: {it['text']}" for it in report["findings"] if it["level"] != "ok")


@pytest.fixture
def load(monkeypatch):
    return lambda app: monkeypatch.setattr(sys.modules["durabridge.cli.doctor"], "load_app", lambda target: app)


async def test_a_healthy_deployment_has_no_fault_until_work_is_left_lying(operator, app, launch, clock, load):
    @app.task
    async def job(ctx):
        pass

    load(app)
    caller = await launch(app, worker=False)
    await caller.store.admin.other_processes()  # returns once this one can be counted
    await caller.start()
    assert "0 faults" in await operator("doctor", "APP", DURABRIDGE_STORE=None)
    clock.advance(31)
    assert "fault overdue: Tasks job@1: 1 due, the oldest for 31 s. No worker runs" in await found(operator)
    await found(operator, "--overdue", "1m", code=0)


async def test_stuck_tasks_are_found(operator, keys, store_url, clock, world, load):
    faults = await found(operator)
    assert "fault overdue: Tasks order@3: 3 due, the oldest for 0 s. Start a worker." in faults
    assert "fault blocked: Tasks that wait for an operator: 1." in faults
    assert keys["blocked"] in faults
    clock.advance(2)
    load(stored_app(store_url, clock, world))
    faults = await found(operator, "APP")
    assert "Webhooks of the hook bridge: 1 due" in faults
    assert " code: " not in faults

    async def order(ctx, other: int):
        pass

    for version, finding in ((4, "fault code: The app lacks order@3 (11 unfinished"), (3, "warning code: The param")):
        load(changed := App("stored"))
        changed.task(version=version)(order)
        assert finding in await found(operator, "APP")
    load(App("another"))
    assert "belongs to the app 'stored', and this is 'another'" in await found(operator, "APP")


def test_a_task_that_takes_a_decimal_has_the_manifest_that_the_first_release_stored():
    app = App("shop")

    @app.task
    async def dec(ctx, x: Decimal) -> Decimal:
        return x

    # What that release took the digest of, with whichever pydantic is installed.
    arguments = create_model("dec", __config__=ConfigDict(extra="forbid", allow_inf_nan=False), x=(Decimal, ...))
    schemas = arguments.model_json_schema(), TypeAdapter(Decimal).json_schema(mode="serialization")
    assert app.registry.find("dec", "1").manifest.schema_digest == digest(schemas)


async def test_a_mistyped_store_is_not_made(operator, store_url, tmp_path, shared_redis):
    for command in COMMANDS:
        assert "There is no store at" in await operator(*command, code=1)
    assert not list(tmp_path.iterdir())
    assert not shared_redis.client.keys(f"{store_url.rpartition('=')[2]}:*")


@on_sqlite
async def test_a_file_that_is_no_store_is_left_alone(operator, tmp_path):
    for content, cause in ((b"", "the file is empty"), (b"notes\n" * 100, "not a database")):
        (tmp_path / "tasks.db").write_bytes(content)
        for command in (*COMMANDS, ["backup", tmp_path / "copy.db"]):
            assert cause in await operator(*command, code=1)
        assert [it.read_bytes() for it in tmp_path.iterdir()] == [content]


@on_sqlite
async def test_a_store_whose_write_lock_is_held_can_still_be_read(operator, keys, tmp_path, monkeypatch):
    monkeypatch.setattr(connections, "BUSY_SECONDS", 0)
    with closing(apsw.Connection(str(tmp_path / "tasks.db"))) as db:
        db.execute("BEGIN IMMEDIATE")
        assert "fault writes: Another process holds the write lock" in await found(operator)
        assert "An operator" in await operator.show(keys["blocked"])
        assert "holds its write lock" in await operator("tasks", "cancel", keys["timer"], code=1)
        await operator("backup", tmp_path / "copy.db")


@on_sqlite
async def test_the_file_its_disk_and_the_extras_are_checked(operator, store_url, tmp_path, monkeypatch, load):
    path = tmp_path / "tasks.db"
    async with open_store(store_url) as store:
        await create(store, state="completed", records={("files", "f"): bytes(100_000)})
    monkeypatch.setattr(bridges, "why_unusable", lambda _, extra, dist: extra == "mcp" and "It needs [mcp].")
    assert "warning extras: It needs [mcp]." in await found(operator, code=0)

    load(App("needy", bridges=["mcp"]))
    (mounts := tmp_path / "mounts").write_text(f"/dev/a / ext4 rw 0 0\nfiler:/x {tmp_path} nfs4 rw 0 0\n")
    monkeypatch.setattr(health, "MOUNTS", mounts)
    monkeypatch.setattr(health, "LITTLE_SPACE", 10**20)
    path.write_bytes(path.read_bytes()[: -3 * 4096] + bytes(3 * 4096))
    path.chmod(0o644)
    faults = await found(operator, "APP")
    for it in ("fault integrity", "fault durability", "fault space", "warning privacy", "fault extras"):
        assert it in faults
    assert "malformed" in await operator("backup", tmp_path / "copy.db", code=1)
    assert not list(tmp_path.glob("*copy*"))


@on_sqlite
async def test_a_redis_is_checked_and_its_password_is_never_printed(operator, redises, launch):
    server = redises.server("--requirepass", "hunter2", password="hunter2")
    url = f"redis://:hunter2@{server.address}"
    app = App("shop", store=url)

    @app.task
    async def job(ctx):
        pass

    caller = await launch(app, worker=False)
    key = await caller.start()
    await caller.stop()
    outputs = [await operator.show(key, "--store", url), await operator("tasks", "cancel", key, "--store", url)]
    assert "durabridge worker APP --store URL" in outputs[0]
    outputs.append(await operator("doctor", "--store", url))
    assert "0 of the 1 replicas" in await found(operator, "--store", f"{url}?min_replicas=1")

    server.client.config_set("appendfsync", "everysec")
    outputs.append(await found(operator, "--store", url))
    assert "fault durability" in outputs[-1]
    assert "appendfsync always" in outputs[-1]
    assert "warning durability" in await found(operator, "--store", f"{url}?durability=unchecked", code=0)
    assert "canceled" in await operator("tasks", "list", "--store", url)
    server.client.config_set("maxmemory", 1000)
    assert "fault space" in await found(operator, "--store", url)

    outputs.append(await operator("tasks", "show", "ab", "--store", url, code=1))
    outputs.append(await operator("backup", "copy.db", "--store", url, code=1))
    outputs.append(await operator("doctor", "--store", url.replace("hunter2", "hunter22"), code=1))
    server.kill()
    outputs.append(await found(operator, "--store", url))
    assert "fault store: Cannot open the store" in outputs[-1]
    assert "hunter2" not in "".join(outputs)
