import gc
import os
import re
import uuid
from collections import Counter
from contextlib import AsyncExitStack

import pytest
from hypothesis import settings as hypothesis_settings

from durabridge import App, Settings, StaticTokens
from tests.clients import SCHEMAS, checking_schemas, http_client
from tests.postgreses import Postgreses, fresh_schema
from tests.processes import USUAL_IMPORTS, Processes
from tests.redises import Redises
from tests.shop import add_tasks
from tests.support import TOKENS, Caller, FakeClock, Gate, Receiver, served

hypothesis_settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis_settings.load_profile("seeded")

EVERY_STORE = ["sqlite", *(pytest.param(it, marks=pytest.mark.slow) for it in ("redis", "postgres"))]
ON_REDIS_TOO = pytest.mark.parametrize("store_url", EVERY_STORE[:2], indirect=True)

# What these files test is the same on any store, so they use SQLite alone unless ALL_STORES is set.
SAME_ON_ANY_STORE = {
    *(f"tests/engine/test_{it}.py" for it in ("attempts", "bindings", "decorators", "definitions", "divergence")),
    *(f"tests/engine/test_{it}.py" for it in ("growth", "nesting", "replay_order", "steps", "timeouts")),
    *(f"tests/engine/test_{it}.py" for it in ("cleanup", "nested_actions", "output")),
    "tests/test_inputs.py",
}


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than there are cores, since tests also wait: for disks, timers and other processes."""
    return min((os.cpu_count() or 1) + 1, 4)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """What is imported stays to the end. Unless it is frozen, each full garbage collection takes most of a second."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


def pytest_ignore_collect(collection_path, config):
    """The default run does not pay for the imports of a file whose tests are all left to CI."""
    if config.option.markexpr == "not (install or slow)" and collection_path.match("test_*.py"):
        return bool(re.search(rb"^pytestmark = .*mark\.install", collection_path.read_bytes(), re.MULTILINE)) or None
    return None


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(items):
    """A server process or a browser takes seconds to start, so the default run has only a few of those tests."""
    for item in items:
        if {"processes", "browser"} & set(item.fixturenames) and not item.get_closest_marker("everyday"):
            item.add_marker(pytest.mark.slow)
    if not os.environ.get("ALL_STORES"):
        items[:] = [item for item in items if not is_a_repeat(item)]
    yield
    if "PYTEST_XDIST_WORKER" in os.environ:
        put_long_files_first(items)


def put_long_files_first(items):
    """So that a parallel run does not end with one worker busy and the others idle."""
    seconds = Counter()
    for item in items:
        seconds[item.path] += likely_seconds(item)
    items.sort(key=lambda item: (-seconds[item.path], item.path))


def likely_seconds(item):
    if timeout := item.get_closest_marker("timeout"):
        return timeout.args[0] / 20
    return 4 if item.get_closest_marker("install") or "processes" in item.fixturenames else 0.2


def is_a_repeat(item):
    store = item.callspec.params.get("store_url") if hasattr(item, "callspec") else None
    return store in ("redis", "postgres") and item.nodeid.partition("::")[0] in SAME_ON_ANY_STORE


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return failed_if_skipped_in_ci((yield))


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return failed_if_skipped_in_ci((yield))


def failed_if_skipped_in_ci(report):
    if report.skipped and os.environ.get("CI") and not hasattr(report, "wasxfail"):
        report.outcome = "failed"
        report.longrepr = f"Nothing may be skipped in CI. {report.longrepr[-1]}"
    return report


def pytest_terminal_summary(terminalreporter):
    if not SCHEMAS.is_dir():
        terminalreporter.write_line(
            f"The protocols' official JSON schemas are not in {SCHEMAS}, so no reply was checked against them.",
            yellow=True,
        )


@pytest.fixture(autouse=True)
def clean_environment(monkeypatch):
    for name in os.environ:
        if name.startswith("DURABRIDGE_"):
            monkeypatch.delenv(name)


@pytest.fixture(autouse=True)
def no_stray_errors(caplog):
    """A task exception that nobody retrieved, or a fault in the engine, fails the test that caused it."""
    yield
    records = caplog.get_records("call") + caplog.get_records("teardown")
    errors = [it.getMessage() for it in records if it.name == "asyncio" or "engine failed" in it.getMessage()]
    # The OpenAI client of an earlier test closes itself when it is collected, and its loop is gone by then.
    assert not [it for it in errors if not ("AsyncClient.aclose()" in it and "Event loop is closed" in it)]


@pytest.fixture(scope="session")
def shared_redis(tmp_path_factory):
    with Redises(tmp_path_factory.mktemp("redis")) as redises:
        yield redises.server()


@pytest.fixture
def redises(tmp_path):
    with Redises(tmp_path) as redises:
        yield redises


@pytest.fixture(scope="session")
def shared_postgres():
    with Postgreses() as postgreses:
        yield postgreses.server()


@pytest.fixture(scope="session")
def shared_pgbouncer(shared_postgres):
    with Postgreses() as postgreses:
        yield postgreses.pgbouncer(shared_postgres)


@pytest.fixture
def postgreses():
    with Postgreses() as postgreses:
        yield postgreses


@pytest.fixture
def sqlite_url(tmp_path):
    return f"sqlite:///{tmp_path / 'tasks.db'}"


@pytest.fixture
def redis_url(shared_redis):
    return f"{shared_redis.url}?prefix={uuid.uuid4().hex}"


@pytest.fixture
def postgres_url(shared_postgres):
    return fresh_schema(shared_postgres.url)


@pytest.fixture
def pgbouncer_url(shared_pgbouncer):
    return fresh_schema(shared_pgbouncer.url)


@pytest.fixture(params=EVERY_STORE)
def store_url(request):
    """Whatever uses this runs on every store, and in the default run on SQLite alone."""
    return request.getfixturevalue(f"{request.param}_url")


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def make_app(store_url, clock):
    """Apps made here share a store and a clock, as the processes of one deployment do."""

    def make(**options):
        settings = {name: options.pop(name) for name in list(options) if name in Settings.model_fields}
        quick = {"poll_seconds": 0.005, "shutdown_seconds": 0, "recheck_seconds": 0.05}
        return App("test", store=store_url, clock=clock, settings=Settings(**quick | settings), **options)

    return make


@pytest.fixture
def app(make_app):
    return make_app()


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def launch(stack, store_url):
    """Starts an app without bridges, until the test ends or calls `stop()` on what this returns."""

    async def launch(app, worker=True):
        own = await stack.enter_async_context(AsyncExitStack())
        caller = Caller(await own.enter_async_context(app.running(worker=worker, bridges=False)))
        caller.stop = own.aclose
        return caller

    return launch


@pytest.fixture
async def processes(tmp_path):
    async with Processes(tmp_path, USUAL_IMPORTS) as processes:
        yield processes


@pytest.fixture
def gate():
    return Gate()


@pytest.fixture
def serve(stack):
    async def serve(app, worker=True):
        site = Caller(await stack.enter_async_context(app.running(worker=worker)))
        site.app = app
        site.url = await stack.enter_async_context(served(checking_schemas(app.asgi(), stack)))
        return site

    return serve


@pytest.fixture
async def site(make_app, serve, gate):
    return await serve(add_tasks(make_app(auth=StaticTokens(TOKENS), description="A shop."), gate))


@pytest.fixture
async def http(stack):
    return await stack.enter_async_context(http_client())


@pytest.fixture
def receiver(stack):
    async def make():
        receiver = Receiver()
        receiver.url = await stack.enter_async_context(served(receiver, lifespan="off")) + "/hook?a=1"
        return receiver

    return make
