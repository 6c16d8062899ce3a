"""Erasing a tenant, an owner or a task."""

import asyncio
from dataclasses import dataclass, field

import pytest
from a2a.types import TaskState
from a2a.utils.errors import TaskNotFoundError

from durabridge import (
    Admission,
    Approval,
    File,
    FilePart,
    Identity,
    Limit,
    State,
    StaticTokens,
    Unavailable,
    WrongState,
)
from durabridge.cli import operating
from durabridge.contract import Query, Subscription
from durabridge.engine.files.blobs import PIECE_BYTES, Blobs
from durabridge.engine.operating import survey
from durabridge.engine.operating.erasure import eraser, rounds, spool
from durabridge.engine.operating.operator import Operator
from durabridge.engine.task.following import StoreFollower
from durabridge.engine.task.header import owner_of
from durabridge.stores import Selection
from durabridge.stores.encryption import keys_from, new_key_text
from tests.clients import a2a_client, mcp_client, request
from tests.operate.conftest import on_sqlite
from tests.operate.raw import raw_contents
from tests.support import ANN, BOB, TOKENS, Caller, Gate, all_keys, eventually, said


@pytest.fixture(autouse=True)
def small_and_quick(monkeypatch):
    monkeypatch.setattr(eraser, "PAUSE_SECONDS", 0.01)
    monkeypatch.setattr(rounds, "AT_ONCE", 3)
    monkeypatch.setattr(spool, "IN_MEMORY_BYTES", 100)


@dataclass
class Outside:
    undone: list = field(default_factory=list)
    histories: list = field(default_factory=list)
    undo_gate: Gate | None = None


@pytest.fixture
def outside():
    return Outside()


@pytest.fixture
def app(make_app, outside):
    app = make_app(auth=StaticTokens(TOKENS), max_warm_tasks=0)

    def book(text):
        return text

    async def unbook(text):
        if outside.undo_gate:
            await outside.undo_gate()
        outside.undone.append(text)

    def lose_the_reply():
        raise ConnectionError

    @app.task(title="Job {text}")
    async def job(ctx, text: str = "", then: str = "end", file: File | None = None):
        outside.histories.append([message.text for message in await ctx.history()])
        await ctx.action("book", book, text, undo=unbook)
        await ctx.write(text)
        match then:
            case "attach":
                await ctx.attach("large", text.encode() * (PIECE_BYTES // len(text) + 1))
            case "ask":
                await ctx.ask("go", text)
            case "approve":
                await ctx.action("again", book, text, approval=Approval(text, approvers=["boss"]))
            case "doubt":
                await ctx.action("pay", lose_the_reply)
        return (await file.read()).decode() if file else text

    return app


RESTS = {"ask": State.INPUT_REQUIRED, "approve": State.SLEEPING, "doubt": State.BLOCKED}


async def start(caller, text="a", then="end", conversation=None, file=None, **fields):
    arguments = {"text": text, "then": then, "file": file}
    admission = Admission("job", arguments, said(text, f"{text} {then}"), conversation, **fields)
    key = (await caller.gateway.start(caller.identity, admission)).key
    await caller.reaches(key, RESTS.get(then, State.COMPLETED))
    await eventually(lambda: key not in caller.supervisor.runner.started)
    return key


def upload(caller, text):
    return caller.gateway.upload(caller.identity, FilePart.of(f"{text}.txt", "text/plain", text.encode()))


async def half_write(caller, text, holder=None):
    """What a process leaves that is killed while it writes a file."""

    async def pieces():
        yield text.encode() * (PIECE_BYTES // len(text) + 1)

    id, _ = await Blobs(caller.store).write(owner_of(caller.identity), pieces(), holder)
    return id


async def leave_traces(running, owner, text):
    """Of every kind: 5 tasks of which 2 are unfinished, 2 uploads, 4 files, a pending webhook and an audit entry."""
    caller, hook = Caller(running, owner), Subscription(text, "nowhere", text, {"token": text})
    await start(caller, text, "attach", f"{text} chat", idempotency_key=f"{text} once", subscriptions=(hook,))
    await start(caller, text, "ask", f"{text} chat")
    await Operator(running.store, "olga", "api").record_look(await start(caller, text, "approve"), text)
    for _ in range(2):
        await start(caller, text, file=await upload(caller, text))
    await upload(caller, f"{text} unused")
    await half_write(caller, text)


async def dumps(store):
    return {key: await store.admin.dump(key) for key in await all_keys(store)}


async def keys_of(store, kind):
    return [it.key async for batch in store.admin.scan(Selection(kind)) for it in batch]


@pytest.mark.parametrize("whole_tenant", [False, True])
async def test_nothing_is_left_and_the_neighbours_are_whole(app, launch, operator, outside, store_url, whole_tenant):
    caller = await launch(app)
    gone = [Identity("tenant-7f3", "actor-9c1"), Identity("tenant-7f3", "actor-b22")][: 1 + whole_tenant]
    which = ["--tenant", "tenant-7f3"] if whole_tenant else ["--owner", "tenant-7f3/actor-9c1"]
    neighbours = [Identity("tenant-7f30", "actor-9c1")]  # the same actor, in a tenant whose id starts alike
    neighbours += [] if whole_tenant else [Identity("tenant-7f3", "actor-9c10")]
    for number, neighbour in enumerate(neighbours):
        await leave_traces(caller.running, neighbour, f"KEPT{number}")
    before, raw_before = await dumps(caller.store), await raw_contents(store_url)
    for number, owner in enumerate(gone):
        await leave_traces(caller.running, owner, f"MARKER{number}")
    everything = await dumps(caller.store)
    assert b"MARKER" in (await raw_contents(store_url)).data

    counts = {name: it * len(gone) for name, it in {"tasks": 5, "canceled": 2, "uploads": 2, "files": 4}.items()}
    assert (await operator.json("tasks", "erase", *which, "--dry-run")).items() >= counts.items()
    assert await dumps(caller.store) == everything
    report = await operator.json("tasks", "erase", *which, "--yes")
    assert report.items() >= (counts | {"complete": True, "left": []}).items()
    assert report["scrubbed"]

    assert sorted(outside.undone) == [f"MARKER{number}" for number in range(len(gone)) for _ in range(2)]
    assert await dumps(caller.store) == before
    assert b"MARKER" not in (await raw_contents(store_url)).data
    [entry] = [it for it in await keys_of(caller.store, "audit") if it.startswith("-")]  # that there was an erasure
    assert await caller.store.remove(entry, 2)
    assert (await raw_contents(store_url)).sizes == raw_before.sizes
    assert "There is nothing of" in await operator("tasks", "erase", *which, "--yes")


async def test_not_even_the_ids_are_left(app, launch, store_url):
    caller = await launch(app)
    await leave_traces(caller.running, ANN, "KEPT")
    owner = Identity("MARKER-tenant", "MARKER-actor")
    await leave_traces(caller.running, owner, "text")
    keys = [key for key, (_, origin) in (await dumps(caller.store)).items() if origin.owner == owner_of(owner)]
    assert (await app.erase(owner=owner)).tasks == 5
    raw = (await raw_contents(store_url)).data
    assert b"KEPT" in raw
    assert not [it for it in ("MARKER", *keys) if it.encode() in raw]
    assert not (await caller.gateway.inbox(Identity(owner.tenant_id, "boss"), Query())).items


@on_sqlite
async def test_an_encrypted_store_is_erased_alike(app, launch):
    app.encryption_keys = keys_from(new_key_text())
    caller = await launch(app)
    kept = await start(Caller(caller.running, BOB))
    await leave_traces(caller.running, ANN, "text")
    await app.erase(owner=ANN)
    assert await all_keys(caller.store) == [kept]


async def test_a_task_takes_its_files_along_unless_another_has_them(app, launch, operator):
    caller = await launch(app)
    id = await upload(caller, "shared")
    first, second = await start(caller, file=id), await start(caller, "b", "ask", file=id)
    await half_write(caller, "half", holder=first)
    others = await half_write(caller, "another's")
    for key, counts in ((first, (1, 0, 1)), (second, (1, 1, 1))):
        for option in ("--dry-run", "--yes"):
            report = await operator.json("tasks", "erase", key, option)
            assert (report["tasks"], report["uploads"], report["files"]) == counts
        if key == first:
            await caller.answer(second, "go", "")
            assert await caller.result(second) == "shared"
    assert await all_keys(caller.store) == [others]


@on_sqlite
async def test_a_file_that_is_promised_to_a_new_task_is_kept_and_named(app, launch, clock):
    caller = await launch(app)
    key = await start(caller, file=await upload(caller, "a"))
    [file] = await keys_of(caller.store, "blob")
    await Blobs(caller.store).expect(file, "a task that is being admitted")
    with pytest.raises(WrongState, match=f"File {file} is promised"):
        await app.erase(task=key)
    clock.advance(601)
    await app.erase(task=key)
    assert not await all_keys(caller.store)


async def test_a_turn_stays_while_a_later_one_may_replay(app, launch, operator, outside):
    caller = await launch(app)
    first, later = await start(caller, "one", conversation="chat"), await start(caller, "two", "ask", "chat")
    for option, code in (("--dry-run", 0), ("--yes", 1)):
        output = await operator("tasks", "erase", first, option, code=code)
        assert f"Task {first} may still be read by {later}" in output
        assert f"durabridge tasks cancel {later}" in output
    await caller.answer(later, "go", "")
    await caller.result(later)
    assert outside.histories == [[], ["one", "one"], ["one", "one"]]
    assert "a later turn kept in its steps" in await operator("tasks", "erase", first, "--yes")
    assert await all_keys(caller.store) == [later]


@on_sqlite
@pytest.mark.parametrize("which", ["owner", "parent", "child"])
async def test_children_go_with_their_parent_which_is_never_left_waiting(app, launch, outside, which):
    @app.task
    async def tidy(ctx) -> str:
        return await ctx.step("tidy", asyncio.sleep, 0.05, "tidied")  # long enough for a round to find it

    @app.task
    async def parent(ctx):
        try:
            await ctx.run("job", text="first", then="attach")
            await ctx.run("job", text="second", then="ask")
        finally:
            outside.undone.append(await ctx.run(tidy))

    caller = await launch(app)
    await caller.reaches(key := await caller.start("parent"), State.INPUT_REQUIRED)
    if which == "child":
        [asking] = [it.task.key async for it in survey.unfinished(caller.store) if it.task.lineage]
        assert (await app.erase(task=asking)).tasks == 1
        await caller.reaches(key, State.FAILED)
    else:
        erasure = await (app.erase(owner=ANN) if which == "owner" else app.erase(task=key))
        assert (erasure.tasks, erasure.files, await all_keys(caller.store)) == (4, 1, [])
    assert set(outside.undone) == {"second", "tidied"}


async def test_a_task_in_doubt_is_named_and_the_rest_is_erased(app, launch, operator, outside):
    caller = await launch(app)
    stuck = await start(caller, "stuck", "doubt", file=await upload(caller, "its own"))
    await start(caller, "other", "ask")
    output = await operator("tasks", "erase", "--owner", "acme/ann", "--yes", "--wait", "1w", code=1)
    assert f"Task {stuck} is blocked" in output
    assert f"durabridge tasks resolve {stuck} --action pay --done" in output
    assert (await keys_of(caller.store, "task"), len(await keys_of(caller.store, "blob"))) == ([stuck], 1)
    await operator("tasks", "resolve", stuck, "--failed", "It never came.")
    await operator("tasks", "erase", "--owner", "acme/ann", "--yes")
    assert (await all_keys(caller.store), outside.undone) == ([], ["other", "stuck"])


@on_sqlite
async def test_with_no_worker_nothing_is_waited_for_and_no_undo_is_lost(app, launch, operator, outside):
    caller = await launch(app)
    key = await start(caller, "booked", "ask")
    await start(caller)
    await caller.stop()
    report = await operator.json("tasks", "erase", "--tenant", "acme", "--yes", "--wait", "1w", code=1)
    [left] = report["left"]
    assert (report["tasks"], report["complete"], left["id"], left["reason"]) == (1, False, key, "unfinished")
    assert "durabridge worker APP" in left["waits"][0]["remedies"]

    caller = await launch(app, worker=False)
    with pytest.raises(WrongState, match=f"Task {key} has been told to stop"):
        await app.erase(tenant="acme", wait=0.02)
    await caller.stop()
    caller = await launch(app)
    await app.erase(tenant="acme")
    assert (await all_keys(caller.store), outside.undone) == ([], ["booked"])


@on_sqlite
async def test_the_command_says_that_it_waits_for_a_worker_also_with_no_terminal(app, launch, operator):
    caller = await launch(app)
    await start(caller, "booked", "ask")
    await caller.stop()
    await launch(app, worker=False)
    output = await operator("tasks", "erase", "--tenant", "acme", "--yes", "--wait", "1s", code=1)
    assert output.count("Waiting for a worker to end 1 task") == 1


@on_sqlite
async def test_a_task_whose_header_is_nonsense_goes_with_its_unfinished_child(app, launch):
    @app.task
    async def parent(ctx):
        await ctx.run(child)

    @app.task
    async def child(ctx):
        await ctx.ask("go", "Go on?")

    caller = await launch(app)
    key = await caller.start("parent")
    await caller.reaches(key, State.INPUT_REQUIRED)
    for it in await keys_of(caller.store, "task"):
        await caller.parked(it)
    await caller.stop()
    caller = await launch(app, worker=False)
    await caller.store.db.write(lambda db: db.execute("UPDATE rows SET header = x'00' WHERE key = ?", (key,)).get)
    erasure = await app.erase(task=key)
    assert (erasure.tasks, erasure.damaged, await all_keys(caller.store)) == (2, 1, [])


async def test_a_tenant_leaves_nothing_in_the_limits(app, launch):
    limits = [Limit("own", per_minute=9, key="tenant"), Limit("each", per_minute=9, key="owner")]

    @app.task
    async def limited(ctx):
        await ctx.step("call", str, limit=[*limits, Limit("shared", per_minute=1)])

    caller = await launch(app)
    await caller.run("limited")
    waiting = await caller.start("limited")
    await caller.reaches(waiting, State.SLEEPING)
    await caller.parked(waiting)
    await app.erase(tenant="acme")
    [key] = await all_keys(caller.store)
    shared = (await caller.store.get(key)).header.decode()
    assert ("starts" in shared, "tails" in shared, waiting in shared) == (True, False, False)


@on_sqlite
async def test_tasks_that_arrive_meanwhile_go_too(app, launch, outside):
    caller = await launch(app)
    await start(caller, "early", "ask")
    outside.undo_gate = gate = Gate()
    erasure = asyncio.create_task(app.erase(owner=ANN))
    await gate.reached.wait()
    await upload(caller, "late")
    await caller.start(text="late", then="ask")
    gate.open()
    assert (await erasure).tasks == 2
    assert not await all_keys(caller.store)


@on_sqlite
async def test_a_caller_that_never_stops_is_not_chased_for_ever(app, launch):
    caller = await launch(app)
    remove = caller.store.remove

    async def remove_and_start_another(*arguments):
        await start(caller)
        return await remove(*arguments)

    await start(caller)
    caller.store.remove = remove_and_start_another
    with pytest.raises(WrongState, match="kept arriving"):
        await app.erase(owner=ANN, wait=0.02)


@on_sqlite
@pytest.mark.parametrize("removals", range(3))
async def test_an_erasure_that_was_cut_off_is_completed_by_the_next(app, launch, removals):
    caller = await launch(app)
    key = await start(caller, "a", "attach", file=await upload(caller, "a"))
    remove, allowed = caller.store.remove, iter(range(removals + 1))

    async def remove_a_few(*arguments):
        if next(allowed, None) is None:
            raise Unavailable
        return await remove(*arguments)

    caller.store.remove = remove_a_few
    with pytest.raises(Unavailable):
        await app.erase(task=key)
    caller.store.remove = remove
    await app.erase(task=key)
    assert not await all_keys(caller.store)


@on_sqlite
async def test_no_option_that_is_missing_or_empty_erases_more(app, launch, operator):
    caller = await launch(app)
    key = await start(caller)
    mistakes = [[], [""], ["app"], [key[:8]], ["--tenant", ""], [key, "--tenant", "acme"], ["", "--tenant", "acme"]]
    mistakes += [["--owner", it] for it in ("", "/", "acme/", "/ann", "ann")]
    mistakes += [["--tenant", "acme", "--owner", ""], ["--tenant", "", "--owner", "acme/ann"]]
    for arguments in mistakes:
        await operator("tasks", "erase", *arguments, "--yes", code=2)
    assert "no terminal" in await operator("tasks", "erase", key, code=2)
    for wrong in ({}, {"tenant": ""}, {"task": ""}, {"owner": "acme/ann"}, {"tenant": "acme", "owner": BOB}):
        with pytest.raises(ValueError, match=r"tenant|task"):
            await app.erase(**wrong)
    assert await all_keys(caller.store) == [key]


@on_sqlite
async def test_a_terminal_is_asked_first(app, launch, operator, monkeypatch):
    caller = await launch(app)
    key = await start(caller)
    monkeypatch.setattr(operating, "has_terminal", lambda: True)
    assert "erases for good 1 task," in await operator("tasks", "erase", key, input="\n", code=1)
    assert await all_keys(caller.store) == [key]
    assert "1/1" in await operator("tasks", "erase", key, input="y\n", TTY_COMPATIBLE="1")
    assert not await all_keys(caller.store)


@on_sqlite
async def test_a_task_may_erase_others_and_not_itself(app, launch):
    @app.task
    async def forget(ctx, actor: str):
        async def erase():
            try:
                return str((await app.erase(owner=Identity("acme", actor))).tasks)
            except WrongState as error:
                return str(error)

        return await ctx.step("erase", erase)

    caller = await launch(app)
    await start(Caller(caller.running, BOB))
    assert "it would wait for its own end" in await caller.run("forget", actor="ann")
    assert await caller.run("forget", actor="bob") == "1"


@on_sqlite
@pytest.mark.parametrize("sees_the_cancel", [True, False])
async def test_clients_that_follow_an_erased_task_get_an_end(app, serve, http, caplog, monkeypatch, sees_the_cancel):
    site = await serve(app)
    key = await start(site, then="approve")
    erased = asyncio.Event()

    def too_late(read):
        async def read_too_late(follower, after, wait):
            if wait:
                await erased.wait()
            return await read(follower, after, min(wait, 0.01))

        return read_too_late

    if not sees_the_cancel:
        for name in ("events", "task_after"):
            monkeypatch.setattr(StoreFollower, name, too_late(getattr(StoreFollower, name)))

    async def over_a2a():
        async with a2a_client(site.url, streaming=True) as client:
            try:
                *_, last = [it async for it in client.send_message(request({"text": "b", "then": "approve"}))]
            except TaskNotFoundError:
                return "not found"
        return TaskState.Name(last.status_update.status.state)

    async def over_mcp():
        async with mcp_client(site.url, extensions=[]) as client:
            return (await client.call_tool("job", {"text": "c", "then": "approve"})).content[0].text

    async def all_wait():
        sleeping = await site.gateway.list(ANN, Query(frozenset([State.SLEEPING])))
        return len(sleeping.items) == site.open_streams() == 3

    following = http.get(f"{site.url}/tasks/{key}/events", params={"follow": "true"})
    followers = asyncio.gather(following, over_a2a(), over_mcp())
    await eventually(all_wait)
    remove = site.store.remove

    async def remove_once_all_have_seen(*arguments):
        await followers
        return await remove(*arguments)

    if sees_the_cancel:
        site.store.remove = remove_once_all_have_seen
    await app.erase(owner=ANN)
    erased.set()
    events, a2a, mcp = await followers
    assert (events.status_code, '"canceled"' in events.text) == (200, sees_the_cancel)
    assert a2a == ("TASK_STATE_CANCELED" if sees_the_cancel else "not found")
    assert ("cancel" if sees_the_cancel else "not found") in mcp
    assert not [it for it in caplog.records if it.levelname in ("WARNING", "ERROR")]
