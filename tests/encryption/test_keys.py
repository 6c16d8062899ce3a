"""Which store opens with which key, and the ways from one key to another."""

import asyncio
import base64
import gzip
from contextlib import AsyncExitStack, nullcontext
from dataclasses import replace
from pathlib import Path

import pytest
from pydantic import SecretStr

from durabridge import App, SetupError, Unavailable
from durabridge.stores import NOBODY, Commit, Origin, Selection, locate_store, observe_store
from durabridge.stores.encryption import VARIABLE, keys_from, new_key_text, protected
from tests.operate.conftest import Operator
from tests.support import all_keys

OLD, NEW = new_key_text(), new_key_text()
SQLITE_1 = Path(__file__).parents[1] / "stored" / "sqlite-1.db.gz"


@pytest.fixture
def start(make_app, launch):
    def start(key, store=None):
        app = make_app(encryption_key=key)
        app.store = store or app.store

        @app.task
        async def greet(ctx, name: str = "Annabel"):
            return f"{await ctx.ask('greeting', 'How?')}, {name}"

        return launch(app)

    return start


async def parked_task(caller):
    key = await caller.start()
    await caller.asked(key, "greeting")
    await caller.parked(key)
    return key


async def finish(caller, key):
    await caller.answer(key, "greeting", "Hello")
    assert await caller.result(key) == "Hello, Annabel"


def bare(url):
    return locate_store(url).open(None, "write")


async def contents(url):
    async with bare(url) as store:
        return [await store.admin.dump(it.key) async for batch in store.admin.scan(Selection()) for it in batch]


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("", "is empty"),
        ("correct horse battery staple", "is not a key"),
        (OLD[:-5], "is not a key"),
        (f"{OLD},", "Key 2 of"),
        (base64.b64encode(bytes(32)).decode(), "too weak"),
        (base64.b64encode(bytes(range(200, 232))).decode(), "too weak"),
        (base64.b64encode(b"The quick brown fox jumps over!!").decode(), "too weak"),
    ],
    ids=range(7),
)
def test_a_bad_key_is_refused_and_not_repeated(text, why, monkeypatch):
    monkeypatch.setenv(VARIABLE, text)
    for options in ({}, {"encryption_key": text}, {"encryption_key": SecretStr(text)}):
        with pytest.raises(SetupError, match=why) as refusal:
            App("test", **options)
        assert not text or text[:20] not in str(refusal.value)


async def test_the_command_makes_a_key_that_no_repr_shows(operator):
    text = await operator("keys", "new")
    assert text != await operator("keys", "new")
    assert repr(App("test", encryption_key=text).encryption_keys) == "(Key(),)"


@pytest.mark.parametrize(("key", "why"), [(None, "was given no key"), (NEW, "was given only")], ids=["none", "wrong"])
async def test_a_missing_or_wrong_key_is_refused_and_nothing_is_written(start, store_url, operator, key, why):
    caller = await start(OLD)
    task = await parked_task(caller)
    await caller.stop()
    before = await contents(store_url)
    with pytest.raises(SetupError, match=why):
        await start(key)
    for command in (["tasks", "list"], ["tasks", "cancel", task], ["doctor"], ["migrate", store_url, f"{store_url}2"]):
        output = await operator(*command, code=1, **{VARIABLE: key})
        assert why in output
        assert NEW not in output
    assert await contents(store_url) == before
    assert "greet" in await operator("tasks", "list", **{VARIABLE: OLD})
    assert "The store is encrypted" in await operator("doctor", **{VARIABLE: OLD})
    await finish(await start(OLD), task)


async def test_a_key_is_refused_while_a_process_without_one_has_even_an_empty_store(start, operator, tmp_path):
    await start(None)
    with pytest.raises(SetupError, match="not encrypted"):
        await start(OLD)
    assert "not encrypted" in await operator("backup", tmp_path / "copy", code=1, **{VARIABLE: OLD})
    assert "Nothing in the store is encrypted" in await operator("doctor")


@pytest.mark.parametrize("keys", [(OLD, None), (None, OLD), (OLD, NEW), (OLD, OLD)], ids=range(4))
async def test_processes_that_begin_a_store_at_once_agree_or_all_but_one_are_refused(store_url, keys):
    async with AsyncExitStack() as stack:
        stores = [await stack.enter_async_context(locate_store(store_url).open(None, "create")) for _ in keys]
        openings = [protected(nullcontext(it), keys_from(key), "serve") for it, key in zip(stores, keys, strict=True)]
        outcomes = await asyncio.gather(*map(stack.enter_async_context, openings), return_exceptions=True)
        opened = [it for it in outcomes if not isinstance(it, SetupError)]
        assert len(opened) == (2 if keys[0] == keys[1] else 1)
        await opened[0].create(Commit("row", 1, b"header", 0), Origin("setting", NOBODY))
        assert (await opened[-1].get("row")).header == b"header"


async def test_a_rotation_goes_through_a_rolling_restart(start, operator):
    before = await start(OLD)
    first = await parked_task(before)
    during = await start(f"{NEW},{OLD}")
    assert "keys rotate" in await operator("doctor", **{VARIABLE: f"{NEW},{OLD}"})
    assert "the new key and the old one" in await operator("keys", "rotate", code=1, **{VARIABLE: NEW})
    assert "is now under" in await operator("keys", "rotate", **{VARIABLE: f"{NEW},{OLD}"})
    assert "already under" in await operator("keys", "rotate", **{VARIABLE: f"{NEW},{OLD}"})
    await before.store.admin.check_ready()
    second = await parked_task(before)
    await before.stop()
    await during.stop()
    with pytest.raises(SetupError, match="was given only"):
        await start(OLD)
    after = await start(NEW)
    await finish(after, first)
    await finish(after, second)


@pytest.mark.parametrize(("old", "new"), [(None, NEW), (OLD, NEW), (OLD, None)], ids=["on", "leaked", "off"])
async def test_migrate_encrypts_encrypts_anew_and_decrypts(start, operator, store_url, tmp_path, old, new):
    caller = await start(old)
    task = await parked_task(caller)
    await caller.stop()
    target = f"sqlite:///{tmp_path / 'new.db'}"
    options = [] if new else ["--decrypt"]
    await operator("migrate", store_url, target, *options, **{VARIABLE: ",".join(filter(None, [new, old]))})
    assert (b"Annabel" in (tmp_path / "new.db").read_bytes()) == (new is None)
    with pytest.raises(SetupError):
        await start(old, target)
    if old and new:  # not even with the old data key
        keyring = next(it for it in await contents(store_url) if it[0].key == "encryption")
        assert keyring[0].header[:30] not in (tmp_path / "new.db").read_bytes()
    await finish(await start(new, target), task)


async def test_a_format_1_store_is_refused_a_key_and_can_be_copied_under_it(store_url, tmp_path):
    (tmp_path / "tasks.db").write_bytes(gzip.decompress(SQLITE_1.read_bytes()))
    operator, target = Operator(store_url), f"sqlite:///{tmp_path / 'new.db'}"
    assert "not encrypted" in await operator("backup", tmp_path / "copy", code=1, **{VARIABLE: NEW})
    assert (tmp_path / "tasks.db").read_bytes() == gzip.decompress(SQLITE_1.read_bytes())
    assert "durabridge upgrade" in await operator("tasks", "list", code=1, **{VARIABLE: NEW})
    await operator("migrate", store_url, target, **{VARIABLE: NEW})
    async with observe_store(store_url) as old, observe_store(target, keys=keys_from(NEW)) as new:
        assert await all_keys(old)
        for key in await all_keys(old):
            copy, original = await new.admin.dump(key), await old.admin.dump(key)
            assert copy[1] == original[1]
            assert copy[0] == (replace(original[0], due_at=copy[0].due_at) if original[0].lease else original[0])


async def test_a_store_that_loses_its_data_key_takes_no_task_and_does_not_open(start, store_url, clock):
    caller = await start(OLD)
    await parked_task(caller)
    async with bare(store_url) as store:
        assert await store.remove("encryption", 1)
    clock.advance(2)
    for refused in (caller.start, caller.store.admin.check_ready):
        with pytest.raises(Unavailable):
            await refused()
    for key in (OLD, None):
        with pytest.raises(SetupError, match="is gone"):
            await start(key)
