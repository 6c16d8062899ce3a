"""Files are stored a piece at a time and once, and last as long as something uses them."""

import asyncio
import random
from contextlib import suppress
from dataclasses import replace

import pytest

from durabridge import Admission, App, File, FilePart, InvalidInput, Retry, RetryAfter, Settings, State
from durabridge.contract import Artifact, Chunk, NotFound
from durabridge.contract.content import in_pieces
from durabridge.engine.files.blobs import DOUBT_SECONDS, PIECE_BYTES, Blobs
from durabridge.engine.operating.migration import copy_all
from durabridge.engine.task.header import Change, require_header, to_commit
from durabridge.engine.task.records import CallRecord
from durabridge.engine.upkeep.retention import prune
from durabridge.engine.values.digests import digest
from durabridge.stores import open_store
from tests.support import ANN, BOB, Outage, all_keys, eventually

DAY = 86_400
DATA = random.Random(1).randbytes(2 * PIECE_BYTES + 7)
on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


def add_copy(app):
    @app.task
    async def copy(ctx, file: File, wait: bool = False) -> list[int]:
        if wait:
            await ctx.ask("go", "Go?")
        await ctx.attach("same", file)
        await ctx.attach("again", file.chunks())
        assert await file.read() == DATA
        return [len(piece) async for piece in file.chunks()]

    return app


async def upload(caller, source=None):
    return (await caller.gateway.upload_pieces(ANN, "a.bin", "a/b", source or in_pieces(DATA, 100_000))).id


async def file_records(store):
    """The size of each, in all rows."""
    return [len(data) for key in await all_keys(store) for data in (await store.records(key, "files")).values()]


async def sweep_later(caller, clock):
    clock.advance(DOUBT_SECONDS + 1)
    await Blobs(caller.store).sweep()


async def test_a_file_is_stored_once_each_way_and_moves_in_pieces(app, launch, clock):
    caller = await launch(add_copy(app))
    id = await upload(caller)
    assert await caller.gateway.upload(ANN, FilePart.of("a.bin", "a/b", DATA)) == id
    key = await caller.start(file=id)
    assert await caller.result(key) == [PIECE_BYTES, PIECE_BYTES, 7]
    await sweep_later(caller, clock)
    assert sorted(await file_records(caller.store)) == [7, 7, *[PIECE_BYTES] * 4]
    for artifact in (await caller.get(key)).content.artifacts[:2]:
        [file] = artifact.parts
        pieces = [piece async for piece in caller.gateway.read_file(ANN, key, file)]
        assert (file.filename, file.size, len(pieces), b"".join(pieces)) == (artifact.name, len(DATA), 3, DATA)


@on_sqlite
async def test_a_files_id_opens_it_only_through_its_own_task(app, launch):
    caller = await launch(add_copy(app))
    await caller.result(key := await caller.start(file=await upload(caller)))
    [file] = (await caller.get(key)).content.artifacts[1].parts
    empty = await caller.gateway.upload(BOB, FilePart.of("b", "a/b", b""))
    bobs = (await caller.gateway.start(BOB, Admission("copy", {"file": empty, "wait": True}))).key
    for through in (key, bobs):
        with pytest.raises(NotFound):
            await anext(caller.gateway.read_file(BOB, through, file))
    for id in (file.id, key):
        with pytest.raises(InvalidInput, match="no file with the id"):
            await caller.start(file=id)


async def test_a_file_outlives_its_upload_and_goes_with_the_last_task_that_uses_it(app, launch, clock):
    caller = await launch(add_copy(app))
    id = await upload(caller)
    first, last = await asyncio.gather(caller.start(file=id), caller.start(file=id, wait=True))
    await caller.result(first)
    await caller.asked(last, "go")
    await sweep_later(caller, clock)
    clock.advance(2 * DAY)
    assert await prune(caller.store, DAY) == {"tasks": 1, "uploads": 1}
    await sweep_later(caller, clock)
    assert sum(await file_records(caller.store)) == len(DATA)
    await caller.answer(last, "go", "")
    await caller.result(last)
    await prune(caller.store, 0)
    assert not await all_keys(caller.store)


@on_sqlite
async def test_an_upload_that_expires_while_a_task_is_being_admitted_stays_for_it(app, launch, clock):
    caller = await launch(add_copy(app))
    id, create = await upload(caller), caller.store.create
    await sweep_later(caller, clock)

    async def after_pruning(*arguments):
        caller.store.create = create
        assert await prune(caller.store, 0) == {"uploads": 1}
        return await create(*arguments)

    caller.store.create = after_pruning
    assert await caller.run(file=id)


@on_sqlite
async def test_a_removal_that_is_cut_off_is_finished_later(app, launch, clock):
    caller = await launch(app)
    id, remove = await upload(caller), caller.store.remove
    await sweep_later(caller, clock)

    async def and_die(*arguments):
        caller.store.remove = remove
        await remove(*arguments)
        raise ConnectionError

    caller.store.remove = and_die
    with pytest.raises(ConnectionError):
        await prune(caller.store, 0)
    assert id not in await all_keys(caller.store)
    await sweep_later(caller, clock)
    assert not await all_keys(caller.store)


@pytest.mark.parametrize("how", ["error", "cancel", "limit"])
async def test_an_upload_that_is_cut_off_leaves_nothing(make_app, launch, gate, how):
    caller = await launch(make_app(max_file_bytes=len(DATA)))

    async def source():
        yield DATA
        await gate()
        if how == "error":
            raise ConnectionError
        yield b"one too many"

    uploading = asyncio.create_task(upload(caller, source()))
    await gate.reached.wait()
    assert await file_records(caller.store) == [PIECE_BYTES] * 2
    uploading.cancel() if how == "cancel" else gate.open()
    with pytest.raises({"error": ConnectionError, "cancel": asyncio.CancelledError, "limit": InvalidInput}[how]):
        await uploading
    assert not await all_keys(caller.store)


async def test_what_a_dead_server_left_of_an_upload_goes_without_a_retention_period(make_app, launch, clock):
    caller = await launch(make_app(), worker=False)

    async def source():
        yield DATA
        Outage(caller.store, ["remove"])
        raise ConnectionError

    with suppress(ConnectionError):
        await upload(caller, source())
    assert await all_keys(caller.store)
    clock.advance(DOUBT_SECONDS + 1)
    await launch(make_app())

    async def is_empty():
        return not await all_keys(caller.store)

    await eventually(is_empty)


@on_sqlite
async def test_every_kind_of_source_is_attached_once_through_a_replay(app, launch, tmp_path):
    runs, text = [], "é" * (PIECE_BYTES + 1)

    @app.task
    async def job(ctx):
        runs.append(path := tmp_path / f"{len(runs)}.bin")
        path.write_bytes(DATA)
        await ctx.attach("path", path)
        await ctx.attach("bytes", DATA)
        await ctx.attach("text", text)
        await ctx.attach("nothing", in_pieces(b""))
        await ctx.step("thread", lambda: ctx.attach("from a thread", path) and None)
        if not await ctx.ask("go", "Go?"):
            await ctx.journal.emit(Chunk(Artifact("emitted", (FilePart.of("emitted", "a/b", DATA),))))

    caller = await launch(app)
    await caller.answer_later(key := await caller.start(), "go")
    await caller.result(key)
    expected = dict.fromkeys(["path", "bytes", "from a thread", "emitted"], DATA)
    expected |= {"text": text.encode(), "nothing": b""}
    assert {name: await caller.download(key, name) for name in expected} == expected
    sizes = await file_records(caller.store)
    assert (len(runs), max(sizes), sum(sizes)) == (2, PIECE_BYTES, sum(map(len, expected.values())))


@on_sqlite
async def test_the_file_of_a_failed_try_is_never_shown_and_does_not_stay(make_app, launch, clock, gate):
    app, tries = make_app(lease_seconds=DAY), []

    @app.task
    async def job(ctx):
        async def render():
            tries.append(DATA[len(tries) :])
            await ctx.attach("out", tries[-1])
            if len(tries) == 1:
                raise ConnectionError
            await gate()

        await ctx.step("render", render, retry=Retry(attempts=2, delay=0))

    caller = await launch(app)
    key = await caller.start()
    await gate.reached.wait()
    await sweep_later(caller, clock)  # a step may go on for long after it has attached
    gate.open()
    await caller.result(key)
    await sweep_later(caller, clock)
    assert await caller.download(key, "out") == DATA[1:]
    assert sum(await file_records(caller.store)) == len(DATA) - 1


@on_sqlite
async def test_a_source_that_fails_says_why_and_fails_alike_in_a_replay(make_app, launch, tmp_path):
    app, path = make_app(max_file_bytes=len(DATA) - 1), tmp_path / "late.bin"

    async def text():
        yield "text"

    @app.task
    async def job(ctx):
        errors = []
        for index, source in enumerate([path, in_pieces(DATA), text()]):
            try:
                await ctx.attach(f"a{index}", source)
            except Exception as error:
                errors.append(str(error))
        path.touch()
        await ctx.ask("go", "Go?")
        return errors

    caller = await launch(app)
    await caller.answer_later(key := await caller.start(), "go")
    missing, large, wrong = await caller.result(key)
    assert ("late.bin" in missing, "max_file_bytes" in large, "not str" in wrong) == (True, True, True)
    assert await all_keys(caller.store) == [key]


@on_sqlite
async def test_a_large_file_that_was_stored_whole_is_read_in_pieces_and_not_attached_again(app, launch):
    contents = [b"small"]

    @app.task
    async def job(ctx):
        await ctx.attach("out", contents[0])
        await ctx.ask("go", "Go?")

    caller = await launch(app)
    view = await caller.asked(key := await caller.start(), "go")
    await caller.parked(key)
    [file], contents[0] = view.content.artifacts[0].parts, DATA
    records = {("files", file.id): DATA, ("calls", "out"): CallRecord(kind="attach", digest=digest(DATA)).encode()}
    header = await require_header(caller.store, key)
    change = Change(replace(header, version=header.version + 1), records=records)
    assert await caller.store.commit(to_commit(change, header))
    await caller.answer(key, "go", "")
    await caller.result(key)
    pieces = [piece async for piece in caller.gateway.read_file(ANN, key, file)]
    assert (len(pieces), b"".join(pieces), await all_keys(caller.store)) == (3, DATA, [key])


@on_sqlite
async def test_a_file_is_handed_over_by_its_url(app, launch):
    runs = []
    wrong = ["javascript:alert(1)", "file:///etc/hosts", "//a.example", "https://", "https://a.example/a b", "", 3]

    @app.task
    async def job(ctx):
        runs.append(f"https://files.example/r.pdf?signature={len(runs)}")
        await ctx.attach("r.pdf", url=runs[-1])
        for url in wrong:
            with pytest.raises(ValueError, match="http or https"):
                await ctx.attach("wrong", url=url)
        for call in (lambda: ctx.attach("both", b"", url=runs[0]), lambda: ctx.attach("neither")):
            with pytest.raises(TypeError, match="either content or a url"):
                await call()
        await ctx.ask("go", "Go?")

    caller = await launch(app)
    await caller.answer_later(key := await caller.start(), "go")
    view = await caller.reaches(key, State.COMPLETED)
    assert view.content.artifacts == (Artifact("r.pdf", (FilePart("r.pdf", "application/pdf", url=runs[0]),)),)


@pytest.mark.install
@on_sqlite
async def test_files_move_to_a_cluster_with_their_tasks_and_expire_there(launch, clock, sqlite_url, redises):
    def app_on(url):
        return add_copy(App("test", store=url, clock=clock, settings=Settings(poll_seconds=0.01)))

    caller = await launch(app_on(sqlite_url))
    id = await upload(caller)
    await caller.result(done := await caller.start(file=id))
    await caller.asked(waiting := await caller.start(file=id, wait=True), "go")
    await sweep_later(caller, clock)
    await caller.stop()
    cluster = f"redis+cluster://127.0.0.1:{redises.cluster()[0].port}"
    async with open_store(sqlite_url, clock) as source, open_store(cluster, clock) as target:
        await copy_all(source, target, lambda *_: None)

    caller = await launch(app_on(cluster))
    assert await caller.download(done, "again") == DATA
    await prune(caller.store, 0)
    await caller.answer(waiting, "go", "")
    await caller.result(waiting)
    assert await caller.run(file=await upload(caller))
    await sweep_later(caller, clock)
    await prune(caller.store, 0)
    assert not await all_keys(caller.store)


@on_sqlite
async def test_an_iterator_that_asks_for_another_try_is_made_anew(app, launch):
    tries, stored = [], asyncio.Event()

    async def source():
        tries.append(1)
        yield b"first "
        if len(tries) == 1:
            raise RetryAfter(0)
        yield b"second"
        stored.set()

    @app.task
    async def job(ctx):
        await asyncio.gather(ctx.attach("out.txt", source()), ctx.step("keeps the run in memory", stored.wait))

    caller = await launch(app)
    await caller.result(key := await caller.start())
    assert await caller.download(key, "out.txt") == b"first second"
