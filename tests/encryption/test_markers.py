"""A marker in every kind of value, and a search for each in every byte that a store keeps."""

import base64
import hashlib
from pathlib import Path

import pytest

from durabridge import ActionFailed, Admission, App, Approval, File, Identity, Settings, State, StaticTokens
from durabridge.contract import FilePart
from durabridge.engine.operating import operator as operating
from durabridge.stores import open_store
from durabridge.stores.encryption import VARIABLE, new_key_text
from durabridge_a2a import A2ABridge
from tests.clients import a2a_rpc, message
from tests.operate.conftest import Operator
from tests.support import Caller, eventually

KINDS = """
    app task tenant actor approver conversation idempotency message metadata argument step_name step_result result
    progress stream question answer signal_name signal approval details reason error traceback file_name file_bytes
    large_file upload_name upload_bytes webhook_url webhook_token webhook_credentials operator note title
    audit_reason audit_export
"""
MARKERS = {kind: "m" + hashlib.sha256(kind.encode()).hexdigest()[:23] for kind in KINDS.split()}
OWNER = Identity(MARKERS["tenant"], MARKERS["actor"])
APPROVER = Identity(MARKERS["tenant"], MARKERS["approver"])


def marked_app(store):
    m = MARKERS
    bridges = [A2ABridge(webhook_networks=["127.0.0.1/32"])]
    settings = Settings(poll_seconds=0.005, shutdown_seconds=0)
    app = App(m["app"], store=store, auth=StaticTokens({"ann-token": OWNER}), bridges=bridges, settings=settings)

    def fail(_=None):
        raise ValueError(m["error"])

    @app.task(name=m["task"], title=m["title"] + " {argument}")
    async def everything(ctx, argument: str):
        await ctx.step(m["step_name"], lambda: m["step_result"])
        await ctx.progress(m["progress"])
        for number in range(70):  # enough events for a snapshot of the content
            await ctx.step(f"chunk {number}", ctx.write, m["stream"])
        await ctx.attach(f"{m['file_name']}.txt", m["file_bytes"])
        await ctx.attach("large.bin", m["large_file"].encode() + bytes(600_000))
        await ctx.ask("question", m["question"])
        await ctx.receive(m["signal_name"])
        await ctx.approve("approval", Approval(m["approval"], {"it": m["details"]}, approvers=[m["approver"]]))
        try:
            await ctx.action("pay", fail, 1)
        except ActionFailed:
            return m["result"]

    @app.task
    async def crash(file: File):
        assert await file.read() == m["upload_bytes"].encode()
        raise RuntimeError(m["traceback"])

    return app


async def plant(store, serve, receiver, http):
    """Returns the site, still serving, and the markers that only the engine can make."""
    m, site, hook = MARKERS, await serve(marked_app(store)), await receiver()
    site.identity = OWNER
    sent = message(m["message"], {"argument": m["argument"]}, messageId=m["idempotency"], contextId=m["conversation"])
    sent["metadata"] = {"skillId": m["task"], "more": m["metadata"]}
    push = {
        "url": f"{hook.url}&b={m['webhook_url']}",
        "token": m["webhook_token"],
        "authentication": {"scheme": "Bearer", "credentials": m["webhook_credentials"]},
    }
    configuration = {"returnImmediately": True, "taskPushNotificationConfig": push}
    response = await a2a_rpc(http, site.url, "SendMessage", {"message": sent, "configuration": configuration})
    key = response.json()["result"]["task"]["id"]
    await site.answer_later(key, "question", m["answer"])
    await site.app.send(key, m["signal_name"], m["signal"])
    await eventually(lambda: is_asked(site, key, "approval"))
    await Caller(site.running, APPROVER).answer(key, "approval", {"approved": True, "reason": m["reason"]})
    await site.reaches(key, State.BLOCKED)
    operator = operating.Operator(site.store, m["operator"], "api")
    await operator.resolve(key, m["audit_reason"], "pay", "failed", m["note"])
    await operator.record_export(m["audit_export"], m["tenant"], None, None)
    await site.reaches(key, State.COMPLETED)
    await hook.until("completed")
    assert m["result"] in str((await site.supervisor.get(key)).preview)
    assert m["details"].encode() in b"".join((await site.store.records(key, "approvals")).values())
    assert m["stream"].encode() in b"".join((await site.store.records(key, "content")).values())
    assert m["large_file"].encode() in await site.download(key, "large.bin")

    file = FilePart.of(m["upload_name"], "text/plain", m["upload_bytes"].encode())
    upload = await site.gateway.upload(OWNER, file)
    crashed = await site.gateway.start(OWNER, Admission("crash", {"file": upload}))
    assert m["traceback"] in await site.problem(crashed.key, State.FAILED)
    return {"upload_id": upload[2:34]}


async def is_asked(site, key, id):
    return id in [it.id for it in (await site.supervisor.get(key)).status.questions]


def spellings(marker):
    """In base64, it may start at any of three offsets, and its ends then depend on its neighbours."""
    data = marker.encode()
    yield from (data, data.hex().encode(), data.hex().upper().encode())
    for offset in range(3):
        yield from (encode(bytes(offset) + data)[4:-4] for encode in (base64.b64encode, base64.urlsafe_b64encode))


def found_in(paths, markers):
    needles = {kind: set(spellings(marker)) for kind, marker in markers.items()}
    found = set()
    for data in map(Path.read_bytes, paths):
        data = data.rstrip(b"\0")  # most of a new WAL file
        found |= {kind for kind in needles.keys() - found if any(it in data for it in needles[kind])}
    return found


def files_in(folder):
    return [it for it in folder.rglob("*") if it.is_file()]


@pytest.fixture(params=["with a key", "with no key"])
def expected(request, monkeypatch):
    if request.param == "with a key":
        monkeypatch.setenv(VARIABLE, new_key_text())
        return set()
    return {*MARKERS, "upload_id"}


@pytest.mark.parametrize("is_own", [False, pytest.param(True, marks=pytest.mark.install)])
async def test_in_sqlite_its_log_and_a_backup(expected, is_own, sqlite_url, tmp_path, serve, receiver, http, stack):
    store = (lambda: open_store(sqlite_url)) if is_own else sqlite_url
    markers = MARKERS | await plant(store, serve, receiver, http)
    await Operator(sqlite_url)("backup", tmp_path / "backup.db")
    assert found_in([tmp_path / "tasks.db", tmp_path / "tasks.db-wal"], markers) == expected
    assert found_in([tmp_path / "backup.db"], markers) == expected
    await stack.aclose()
    assert found_in(files_in(tmp_path), markers) == expected


@pytest.mark.install
async def test_in_the_log_and_the_snapshot_of_redis(expected, redises, serve, receiver, http, stack):
    server = redises.server("--rdbcompression", "no")
    markers = MARKERS | await plant(server.url, serve, receiver, http)
    await stack.aclose()
    server.client.save()
    assert found_in(server.folder.rglob("*.aof"), markers) == expected
    assert found_in([server.folder / "dump.rdb"], markers) == expected


@pytest.mark.install
async def test_in_the_data_folder_and_the_log_of_postgres(expected, postgreses, serve, receiver, http, stack):
    server = postgreses.server()
    markers = MARKERS | await plant(server.url, serve, receiver, http)
    await stack.aclose()
    server.sql("CHECKPOINT")
    assert found_in(files_in(server.folder / "pg_wal"), markers) == expected
    assert found_in(files_in(server.folder), markers) == expected
