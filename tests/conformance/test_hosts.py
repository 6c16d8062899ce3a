"""The host contract, on the engine and on the example of a host that does without it."""

from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import pytest

from durabridge import App, HostApp, Settings
from durabridge.contract import Admission, FilePart, Message, Query, RequestError, Subscription
from durabridge.stores import open_store
from durabridge_conformance.contracts import HostContract
from durabridge_conformance.fixtures import add_fixtures
from durabridge_conformance.jobs import ECHO
from examples.own_host import app as example
from examples.own_host import host
from examples.own_host.webhooks import JobsWithWebhooks
from tests.support import ANN, Caller


class TestEngine(HostContract):
    test_a_bookmark_is_due_while_it_is_behind_and_is_moved_by_one_caller = None  # it does its own delivering

    @pytest.fixture
    def open_host(self, store_url):
        @asynccontextmanager
        async def open_host():
            app = add_fixtures(App("test", store=store_url, settings=Settings(poll_seconds=0.02, shutdown_seconds=0)))
            async with app.running(bridges=False) as running:
                yield running.host

        return open_host


class TestOwnHost(HostContract):
    test_files_in_pieces_are_the_same_files = test_a_messages_file_is_kept_with_its_task = None  # it keeps no files

    @pytest.fixture
    def open_host(self, tmp_path):
        return partial(host.open_host, tmp_path / "jobs.db", example.SPECS, example.work, JobsWithWebhooks)


def test_the_example_fits_in_200_lines():
    assert len(Path(host.__file__).read_text().splitlines()) <= 200


async def test_the_gateway_checks_arguments_and_refuses_what_a_supervisor_lacks(tmp_path):
    app = HostApp("own", partial(host.open_host, tmp_path / "jobs.db", example.SPECS, example.work))
    with_file = Message("m", "user", (FilePart.of("a", "text/plain", b"a"),))
    async with app.running(bridges=False) as service:
        for request, message in [
            (Admission(ECHO, {"text": 7}), "text: Input should be a valid string"),
            (Admission(ECHO, {"text": ""}, with_file), "no files"),
            (Admission(ECHO, {"text": ""}, subscriptions=(Subscription("a", "a2a", "there", {}),)), "no webhooks"),
        ]:
            with pytest.raises(RequestError, match=message):
                await service.site.gateway.start(ANN, request)
        assert not (await service.site.gateway.list(ANN, Query())).items


async def test_options_of_the_engine_are_refused_for_a_supervisor_of_ones_own(processes):
    assert "do not apply" in await processes.refusal("serve", example.__file__, "--store", "sqlite:///a.db")
    assert "cannot run" in await processes.refusal("worker", example.__file__)


async def test_an_app_runs_on_a_store_that_it_is_given(sqlite_url):
    async with add_fixtures(App("test", store=partial(open_store, sqlite_url))).running(bridges=False) as running:
        assert await Caller(running).run(ECHO, text="hi") == "hi"
