"""One browser serves all these tests, so they and their fixtures share one event loop."""

from contextlib import AsyncExitStack
from urllib.parse import urlsplit

import pytest
import pytest_asyncio

from durabridge import App, Settings
from durabridge.server.loopback import LOCAL
from tests.console.browsing import chromium, sign_in, watched
from tests.processes import USUAL_IMPORTS, Processes
from tests.shop import add_tasks
from tests.support import Caller, served


@pytest_asyncio.fixture(scope="package", loop_scope="session")
async def browser():
    async with chromium() as browser:
        yield browser


@pytest_asyncio.fixture(loop_scope="session")
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest_asyncio.fixture(loop_scope="session")
async def processes(stack, tmp_path):
    return await stack.enter_async_context(Processes(tmp_path, USUAL_IMPORTS))


@pytest.fixture
def shop(stack, sqlite_url, gate):
    """Serves the shop on the real clock, which is the one that the browser has. `around` wraps its ASGI app.

    Other options go to the `App`, such as `store=postgres_url`.
    """

    async def start(*, name="shop", around=lambda app: app.asgi(), limits=None, **options):
        options = {"store": sqlite_url, "bridges": ["control"]} | options
        settings = Settings(poll_seconds=0.05, shutdown_seconds=0, recheck_seconds=0.1, **limits or {})
        app = add_tasks(App(name, settings=settings, **options), gate)
        running = await stack.enter_async_context(app.running())
        site = Caller(running) if app.auth else Caller(running, LOCAL)
        site.app = app
        site.url = await stack.enter_async_context(served(around(app), lifespan="off"))
        return site

    return start


@pytest.fixture
def visit(stack, browser):
    async def visit(url, token=None, **options):
        context = await stack.enter_async_context(watched(browser, f"http://{urlsplit(url).netloc}", **options))
        page = await context.new_page()
        await page.goto(url)
        if token:
            await sign_in(page, token)
        return page

    return visit
