"""The ready `Host` over a supervisor that has only what the manual requires."""

from contextlib import nullcontext
from functools import partial

import pytest

from durabridge import Host, HostApp, SetupError, StaticTokens, Supervisor
from durabridge_conformance import runner
from durabridge_conformance.bindings import MAIN
from durabridge_conformance.contracts import HostContract
from durabridge_conformance.target import Target
from tests.hosts import minimal
from tests.support import PATIENCE, TOKENS, served

PROTOCOLS = ("a2a", "mcp", "control")


class TestMinimal(HostContract):
    # It has none of the optional parts.
    test_the_policy_revision_and_the_grants_are_kept = None
    test_a_messages_file_is_kept_with_its_task = test_files_in_pieces_are_the_same_files = None
    test_subscriptions_are_set_replaced_and_removed = None
    test_a_bookmark_is_due_while_it_is_behind_and_is_moved_by_one_caller = None

    @pytest.fixture
    def open_host(self):
        return partial(minimal.open_host, {})


@pytest.mark.parametrize(
    "only", [pytest.param(["input.answered"], id="one"), pytest.param([], id="all", marks=pytest.mark.install)]
)
async def test_it_conforms_through_every_bridge(only, caplog):
    app = HostApp("minimal", partial(minimal.open_host, {}), auth=StaticTokens(TOKENS))
    async with served(app.asgi()) as url:
        target = Target({it: [url] for it in PROTOCOLS}, "ann-token", "bob-token", timeout=PATIENCE)
        results = await runner.run(target, runner.select(only, skip=["restart"], bindings=MAIN))
    assert not [(it.check.id, it.expected, it.got) for it in results if it.outcome == "failed"]
    assert {it.check.id.partition(".")[0] for it in results if it.outcome == "passed"} >= set(PROTOCOLS)
    assert "wake failed" not in caplog.text


async def test_the_ready_host_passes_wakes_to_a_supervisor_that_takes_them():
    class Woken(minimal.Minimal):
        async def wake(self, key):
            self.jobs[key] = "woken"

    await Host(Woken(jobs := {})).wake("key")
    assert jobs == {"key": "woken"}


class Unwritten(Supervisor):
    def catalogue(self):
        return []


class HalfOfWebhooks(minimal.Minimal):
    async def due_bookmarks(self, now, without, limit):
        return []


@pytest.mark.parametrize(
    ("host", "message"),
    [
        (Host(Unwritten()), r"supervisor \(Unwritten\) lacks create, get, list, events, answer, cancel\."),
        (Host(HalfOfWebhooks({})), r"lacks subscriptions, subscribe, move_bookmark\."),
        (minimal.Minimal({}), r"host \(Minimal\) lacks supervisor, admit, authorize, wake\."),
    ],
)
async def test_what_is_missing_is_named_at_the_start(host, message):
    with pytest.raises(SetupError, match=message):
        async with HostApp("own", partial(nullcontext, host)).running(bridges=False):
            pass
