"""A store of one's own, found by its URL's scheme."""

import pytest

from durabridge import App, SetupError
from durabridge.stores import drivers
from tests.operate.conftest import Operator, on_sqlite
from tests.support import all_keys

DRIVER = """
from dataclasses import dataclass

from durabridge import SetupError
from durabridge.stores import locate_store


@dataclass
class Drawer:
    shown: str
    path: str

    def open(self, clock, access):
        return locate_store(f"sqlite:///{self.path}").open(clock, access)


def parse(url):
    path = url.partition("://")[2]
    if not path:
        raise SetupError("Name the drawer.")
    return Drawer(url, path)
"""


@pytest.fixture
def url(tmp_path, monkeypatch):
    """Of a driver that is installed as pip would install it."""
    (tmp_path / "drawer_store.py").write_text(DRIVER)
    (info := tmp_path / "drawer_store-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Name: drawer-store\nVersion: 1.0\n")
    (info / "entry_points.txt").write_text("[durabridge.stores]\ndrawer = drawer_store:parse\n")
    monkeypatch.syspath_prepend(tmp_path)
    drivers.installed.cache_clear()
    yield f"drawer+oak://{tmp_path}/top"
    drivers.installed.cache_clear()


@on_sqlite
async def test_the_app_and_the_commands_take_an_installed_driver(url, launch, sqlite_url):
    app, operator = App("shop", store=url), Operator(url)

    @app.task
    async def greet() -> str:
        return "hello"

    caller = await launch(app)
    await caller.result(key := await caller.start())
    assert [it["id"] for it in await operator.json("tasks", "list")] == [key]
    assert f"{url} opens" in await operator("doctor")
    await caller.stop()
    await operator("migrate", url, sqlite_url)
    assert key in await operator.show(key, "--store", sqlite_url)
    await operator("tasks", "erase", key, "--yes")
    assert not await all_keys((await launch(app)).store)
    with pytest.raises(SetupError, match="Name the drawer"):
        await launch(App("shop", store="drawer://"))
