import asyncio
import json
from functools import cache, partial
from types import SimpleNamespace

import pytest
import typer
from typer import testing

from durabridge import stores
from durabridge.cli import cli
from tests.stored.app import World
from tests.stored.make import every_state

_command_of = cache(typer.main.get_command)


@pytest.fixture(autouse=True)
def one_command_tree(monkeypatch):
    """The runner would build it anew for each command, which takes longer than the command."""
    monkeypatch.setattr("typer.testing._get_command", _command_of)


class Operator:
    """Runs a command in a thread, and gives what it printed."""

    def __init__(self, url):
        self.url = url

    async def __call__(self, *arguments, code=0, input=None, **env):
        env = {"DURABRIDGE_STORE": self.url, "COLUMNS": "300", **env}
        # With colour, or the runner itself would strip the escape codes that tests look for.
        invoke = partial(testing.CliRunner().invoke, cli, list(map(str, arguments)), input, env, color=True)
        result = await asyncio.to_thread(invoke, catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.stdout if "--json" in arguments and result.stdout else result.output

    async def json(self, *arguments, **options):
        return json.loads(await self(*arguments, "--json", **options))

    def show(self, key, *options):
        return self("tasks", "show", key, *options)


@pytest.fixture
def operator(store_url, clock, monkeypatch):
    """On the test's store and clock."""
    locate = stores.locate_store

    def on_our_clock(url):
        location = locate(url)
        return SimpleNamespace(shown=location.shown, open=lambda _, access: location.open(clock, access))

    monkeypatch.setattr(stores, "locate_store", on_our_clock)
    return Operator(store_url)


@pytest.fixture
def world():
    return World(is_down=True)


@pytest.fixture
async def keys(store_url, clock, world):
    """A task in every state, and no process left."""
    async with every_state(store_url, clock, world) as keys:
        pass
    return keys


on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
