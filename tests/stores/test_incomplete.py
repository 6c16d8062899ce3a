"""The contract fails a store that lacks something, and an app does not start on one that lacks a member."""

import asyncio
import inspect
import threading
from contextlib import AsyncExitStack, asynccontextmanager, nullcontext
from dataclasses import replace

import pytest

from durabridge import App, SetupError
from durabridge.contract import Query
from durabridge.stores import OverQuota, open_store
from durabridge_conformance.contracts import StoreContract
from durabridge_conformance.contracts.store import support

BREAKAGES = {}


def failed_by(test):
    """The function is given each SQLite store as it opens, and an event that is set when connections break."""

    def register(breakage):
        BREAKAGES[breakage.__name__] = breakage, test
        return breakage

    return register


async def nothing(*_):
    await asyncio.sleep(0)
    return []


@failed_by("a_wake_ends_a_wait_for_one")
def no_wake(store, _):
    store.hints.wake = nothing


@failed_by("a_wake_ends_a_wait_for_one")
def no_wakes(store, _):
    store.hints.wakes = nothing


@failed_by("other_processes_are_counted_while_they_have_the_store_open")
def no_other_processes(store, _):
    store.admin.other_processes = lambda: asyncio.sleep(0, 0)


@failed_by("a_watcher_hears_of_the_latest_commit_after_a_broken_connection")
def a_listener_that_never_reconnects(store, disconnected):
    watch = store.hints.watch
    store.hints.watch = lambda key, hint: watch(key, lambda version: disconnected.is_set() or hint(version))


@failed_by("wakes_come_again_after_a_broken_connection")
def wakes_that_never_reconnect(store, disconnected):
    wakes = store.hints.wakes
    store.hints.wakes = lambda limit: nothing() if disconnected.is_set() else wakes(limit)


@failed_by("no_reader_sees_a_commit_without_its_effects")
def effects_in_a_write_of_their_own(store, _):
    commit = store.commit

    async def in_two(whole):
        applied = await commit(replace(whole, effects=()))
        for effect in whole.effects if applied else ():
            row = await store.get(effect.key)
            await commit(support.commit(row.version + 1, row.key, state="", queue=effect.queue, due_at=row.due_at))
        return applied

    store.commit = in_two


@failed_by("a_quota_counts_one_owners_tasks_in_its_states")
def a_quota_that_is_checked_ahead(store, _):
    create = store.create

    async def check_then_create(commit, origin, quota):
        counted = await store.list(origin.owner, Query(frozenset(quota.states), count=True))
        if counted.total >= quota.most and not await store.get(commit.key):
            raise OverQuota
        await asyncio.sleep(0)  # reads take no turn of the loop, so all of the requests count before one writes
        return await create(commit, origin)

    store.create = check_then_create


@failed_by("what_is_due_can_be_read_in_pages_and_for_one_owner")
def due_that_ignores_the_owner(store, _):
    due = store.due
    store.due = lambda queue, limit, after=None, owner=None: due(queue, limit, after)


@failed_by("removing_a_task_leaves_nothing_of_it")
def a_removal_that_leaves_children(store, _):
    remove = store.remove

    async def remove_alone(*arguments):
        child = await store.get(support.HOOK) and await store.admin.dump(support.HOOK)
        removed = await remove(*arguments)
        if child:
            await store.create(*child)
        return removed

    store.remove = remove_alone


@failed_by("a_commit_under_another_lease_writes_nothing")
def a_commit_that_ignores_the_lease(store, _):
    commit = store.commit

    async def unfenced(it):
        return await commit(replace(it, expected_lease=(await store.get(it.key)).lease))

    store.commit = unfenced


@failed_by("leases_are_renewed_while_the_event_loop_is_blocked")
def a_renewal_that_needs_the_event_loop(store, _):
    loop = asyncio.get_running_loop()

    def renew(*_):
        had_a_turn = threading.Event()
        loop.call_soon_threadsafe(had_a_turn.set)
        had_a_turn.wait()

    store.renew = renew


@failed_by("a_scan_tells_an_owner_from_those_whose_ids_start_alike")
def owners_that_end_at_a_nul(store, _):
    create = store.create

    def as_c_strings(commit, origin):
        return create(commit, replace(origin, owner=origin.owner._make(it.partition("\0")[0] for it in origin.owner)))

    store.create = as_c_strings


@failed_by("it_has_every_member_and_the_clock_that_it_was_given")
def no_hints_at_all(store, _):
    store.hints = None


async def run_contract_test(name, url, breakage):
    clock, disconnected = support.Clock(), asyncio.Event()

    @asynccontextmanager
    async def open_broken(clock):
        async with open_store(url, clock) as store:
            breakage(store, disconnected)
            yield store

    async def disconnect():
        disconnected.set()

    async with AsyncExitStack() as stack:

        def connect():
            return stack.enter_async_context(open_broken(clock))

        fixtures = {"store": await connect(), "connect": connect, "open_store": open_broken}
        fixtures |= {"clock": clock, "disconnect": disconnect, "expected": "theirs"}
        test = getattr(StoreContract(), f"test_{name}")
        await test(**{name: fixtures[name] for name in inspect.signature(test).parameters})


@pytest.mark.parametrize(("breakage", "test"), BREAKAGES.values(), ids=BREAKAGES)
async def test_the_contract_fails(tmp_path, monkeypatch, breakage, test):
    await run_contract_test(test, f"sqlite:///{tmp_path}/whole.db", lambda *_: None)
    monkeypatch.setattr(support, "PATIENCE", 0.25)
    with pytest.raises((AssertionError, TimeoutError, SetupError, ExceptionGroup)) as failure:
        await run_contract_test(test, f"sqlite:///{tmp_path}/broken.db", breakage)
    assert failure.type is not ExceptionGroup or failure.group_contains(AssertionError)


async def test_a_store_with_the_first_releases_members_is_refused_at_the_start():
    names = """poll_seconds now create commit remove get records events lasting_events list queues due renew
               watch wake wakes count_blocked scan other_processes all_keys dump"""
    old = type("Dynamo", (), dict.fromkeys(names.split(), pytest.fail))()
    with pytest.raises(
        SetupError, match=r"Dynamo lacks hints\.poll_seconds, hints\.watch, .* admin\.scrub.*contract\.md"
    ):
        async with App("shop", store=lambda: nullcontext(old)).running(bridges=False):
            pass
