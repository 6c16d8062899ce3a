"""`app.schedule`. The clock starts at 08:00 UTC on a Friday."""

import asyncio
import signal
import time
from datetime import UTC, date, datetime, timedelta
from itertools import islice
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import pytest

from durabridge import App, Host, Identity, Refused, SetupError, State, Unavailable
from durabridge.contract import Query
from durabridge.engine.operating.schedules import read_schedules
from durabridge.engine.schedules import declaration
from durabridge.engine.schedules.reconciler import HANDOVER_SECONDS
from durabridge.engine.upkeep.retention import prune
from durabridge.stores import Owner
from durabridge.testing import Harness
from tests.operate.conftest import on_sqlite
from tests.processes import APPS
from tests.support import ANN, Gate, all_keys, eventually, freeze_before_creating

START, HOUR, DAY = 1_800_000_000, 3600, 86_400


class Deployment:
    """Workers with various code. `seen` has the hour of each task's tick, counted from the start, and its topic."""

    def __init__(self, make_app, launch, clock):
        self.seen, self.clock = [], clock
        self._make_app, self._launch = make_app, launch

    async def start(self, cron="0 * * * *", topic="a", *, worker=True, app=None, **options):
        app = self._make_app(**app or {})

        @app.task(hidden=True)
        async def report(ctx, topic: str):
            await ctx.step("note", self.seen.append, ((ctx.tick.at - START) / HOUR, topic))
            if topic == "slow":
                await ctx.receive("go")

        @app.task
        async def other():
            pass

        if cron:
            app.schedule(report, cron, owner=ANN, arguments={"topic": topic}, **options)
        self.last = caller = await self._launch(app, worker)
        self.store, caller.app = caller.store, app
        caller.look = lambda: app.timetable.reconciler.look()
        return caller

    async def at(self, hours):
        """Moves the clock there, and waits until the workers have done all that is due."""
        self.clock.time = START + hours * HOUR + 1
        await eventually(self._is_idle)

    async def report(self):
        [report] = await read_schedules(self.store)
        return report

    async def _is_idle(self):
        report = await self.report()
        if report.next_tick <= self.clock() or report.unattended_since or (await self.store.get(report.id)).lease:
            return False
        return not (await self.store.list(Owner("acme", "ann"), Query(frozenset({"queued", "running"})))).rows


@pytest.fixture
def deployment(make_app, launch, clock):
    clock.advance(1)
    return Deployment(make_app, launch, clock)


def declared(cron="0 9 * * *", **options):
    app = App("test")

    @app.task
    async def report(ctx, topic: str = "sales", day: date | None = None) -> str:
        return f"{topic} {ctx.tick.time:%a %H:%M %Z} {ctx.identity.actor_id}"

    app.schedule(report, cron, **{"owner": ANN, **options})
    return app


def local_ticks(cron, since, count):
    [schedule] = declared(cron, zone="Europe/Lisbon").timetable.schedules.values()
    ticks = islice(schedule.ticks(datetime.fromisoformat(since).timestamp()), count)
    return [f"{datetime.fromtimestamp(it, ZoneInfo('Europe/Lisbon')):%d %H:%M:%S %Z}" for it in ticks]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cron": "0 25 * * *"}, "not a cron expression.*Bad hour"),
        ({"cron": "daily"}, "not a cron expression"),
        ({"cron": None}, "not a cron expression"),
        ({"zone": "Lisbon"}, "not the name of a time zone"),
        ({"zone": "../etc"}, "not the name of a time zone"),
        ({"arguments": {"topik": "x"}}, "Invalid arguments for report"),
        ({"arguments": {"day": date(2030, 1, 1)}}, "JSON data"),
        ({"owner": "ann"}, "must be an Identity"),
        ({"name": "a b"}, "name must be"),
        ({"overlap": "skip"}, "True or False"),
        ({"catch_up": 0}, "from 60 up"),
    ],
)
def test_a_wrong_declaration_fails_at_once(options, message):
    with pytest.raises(SetupError, match=message):
        declared(**options)


async def test_the_task_its_scopes_its_latest_version_and_duplicates_are_checked():
    app = declared()
    with pytest.raises(SetupError, match="'reprot' is not a task"):
        app.schedule("reprot", "0 9 * * *", owner=ANN)
    with pytest.raises(SetupError, match="already has a schedule named 'report'"):
        app.schedule("report", "0 17 * * *", owner=ANN)
    app.schedule("report", "0 17 * * *", owner=Identity("acme", "bob"))

    @app.task(name="report", version=2, scopes=["sales"])
    async def newer():
        pass

    with pytest.raises(SetupError, match=r"lacks scopes.*sales"):
        await Harness(app).__aenter__()


def test_a_machine_with_no_zone_data_is_told_what_to_install_and_still_has_utc(monkeypatch):
    def missing(name):
        raise ZoneInfoNotFoundError(name)

    monkeypatch.setattr(declaration, "ZoneInfo", missing)
    monkeypatch.setattr(declaration, "available_timezones", set)
    declared()
    with pytest.raises(SetupError, match="pip install tzdata"):
        declared(zone="Europe/Lisbon")


@pytest.mark.parametrize("cron", ["30 1 * * *", "0 30 1 * * *"])
def test_a_fixed_time_ticks_once_on_the_days_when_it_is_skipped_or_repeated(cron):
    assert local_ticks(cron, "2027-03-27T12:00Z", 2) == ["28 02:00:00 WEST", "29 01:30:00 WEST"]
    assert local_ticks(cron, "2027-10-30T12:00Z", 2) == ["31 01:30:00 WEST", "01 01:30:00 WET"]
    assert local_ticks(cron, "2027-10-31T01:10Z", 1) == ["01 01:30:00 WET"]  # from within the repeated hour


def test_an_interval_follows_real_time_through_daylight_saving():
    assert local_ticks("30 * * * *", "2027-03-28T00:00Z", 2) == ["28 00:30:00 WET", "28 02:30:00 WEST"]
    assert local_ticks("30 * * * *", "2027-10-31T00:00Z", 2) == ["31 01:30:00 WEST", "31 01:30:00 WET"]


async def test_the_test_kit_fires_schedules_only_if_asked():
    app = declared("0 9 * * mon-fri", zone="Europe/Lisbon", arguments={"topic": "tea"})
    async with Harness(app) as harness:
        await harness.advance(timedelta(days=365))
        assert not await all_keys(app.supervisor.store)
    async with Harness(app, schedules=True, now=datetime(2027, 3, 26, tzinfo=UTC)) as harness:
        await harness.advance(timedelta(days=4))
    assert [it.result for it in harness.scheduled] == ["tea Fri 09:00 WET ann", "tea Mon 09:00 WEST ann"]


async def test_several_workers_make_one_task_for_each_tick_which_operators_can_see(deployment, operator):
    for _ in range(3):
        await deployment.start()
    for hour in (1, 2, 3):
        await deployment.at(hour)
    assert deployment.seen == [(1, "a"), (2, "a"), (3, "a")]
    [listed] = await operator.json("schedules")
    assert (listed["last"]["tick"], listed["next_tick"]) == (START + 3 * HOUR, START + 4 * HOUR)
    assert "2027-01-15 11:00:00Z started  2027-01-15 12:00:00Z" in await operator("schedules")
    assert "report, for its tick of 2027-01-15 11:00:00Z" in await operator.show(listed["last"]["task"])


async def test_a_crash_after_the_admission_doubles_nothing_though_retention_keeps_nothing(deployment):
    gate = Gate()

    class Dying(Host):
        async def admit(self, identity, request):
            await super().admit(identity, request)
            await gate()

    first = await deployment.start(app={"host": Dying})
    deployment.clock.advance(HOUR)
    await gate.reached.wait()
    [task] = (await first.supervisor.list(ANN, Query())).items
    await first.result(task.key)
    assert await prune(first.store, 0) == {"kept": 1}
    await first.stop()
    await deployment.start()
    await deployment.at(1.1)
    assert deployment.seen == [(1, "a")]
    assert await prune(deployment.store, 0) == {"tasks": 1}


async def test_a_worker_that_freezes_as_it_stores_the_task_cannot_double_a_tick(deployment, gate):
    frozen = await deployment.start()
    tried = freeze_before_creating(frozen.store, gate, lambda commit: True)
    deployment.clock.advance(HOUR)
    await gate.reached.wait()
    await deployment.start()
    await deployment.at(1.1)
    assert await prune(deployment.store, 0) == {"tasks": 1}
    gate.open()
    await tried.wait()
    assert not (await frozen.supervisor.list(ANN, Query())).items
    assert deployment.seen == [(1, "a")]


async def test_a_worker_that_stalls_in_admit_cannot_double_a_tick_whose_task_is_gone(deployment):
    gate = Gate()

    class Stalling(Host):
        async def admit(self, identity, request):
            await gate()
            return await super().admit(identity, request)

    stalled = await deployment.start(app={"host": Stalling})
    deployment.clock.advance(HOUR)
    await gate.reached.wait()
    await deployment.start()
    await deployment.at(1.1)
    assert await prune(deployment.store, 0) == {"tasks": 1}
    gate.open()
    await eventually(lambda: not stalled.supervisor.errands.running)
    assert not (await stalled.supervisor.list(ANN, Query())).items


@on_sqlite
async def test_a_refusal_and_a_quota_are_shown_and_an_outage_is_tried_again(deployment, operator, caplog):
    errors = [Refused("Unpaid."), None, Unavailable(), KeyError("private")]

    class Picky(Host):
        async def admit(self, identity, request):
            if errors and (error := errors.pop(0)):
                raise error
            return await self.supervisor.create(identity, request, quota=0 if errors else 5)

    await deployment.start(app={"host": Picky})
    await deployment.at(1)
    assert "refused. Unpaid." in await operator("schedules")
    assert "skipped its last tick. Unpaid." in await operator("doctor")
    assert "Unpaid." in caplog.text
    await deployment.at(2)
    assert "0 unfinished tasks" in (await deployment.report()).last.reason
    for name in ("Unavailable", "KeyError"):

        async def has_failed(name=name):
            return name in ((await deployment.report()).error or "")

        deployment.clock.advance(HOUR if name == "Unavailable" else 60)
        await eventually(has_failed)
    await deployment.at(3.1)
    assert deployment.seen == [(3, "a")]
    assert "private" not in caplog.text


@on_sqlite
@pytest.mark.parametrize(
    ("options", "hours"),
    [({}, []), ({"catch_up": DAY}, [4]), ({"catch_up": 4 * HOUR, "overlap": True}, [2, 4])],
)
async def test_ticks_that_an_outage_missed_are_made_up_within_catch_up(deployment, options, hours):
    await (await deployment.start("0 */2 * * *", **options)).stop()
    deployment.clock.advance(5.5 * HOUR)
    await deployment.start("0 */2 * * *", **options)
    await deployment.at(5.5)
    assert sorted(hour for hour, _ in deployment.seen) == hours


@on_sqlite
@pytest.mark.parametrize(("overlap", "hours"), [(False, [1, 3]), (True, [1, 2, 3])])
async def test_a_tick_is_skipped_while_the_last_task_runs_unless_they_may_overlap(deployment, overlap, hours):
    worker = await deployment.start(topic="slow", overlap=overlap)
    await deployment.at(1)
    key = (await deployment.report()).last.task
    await deployment.at(2)
    await worker.app.send(key, "go")
    await worker.result(key)
    await deployment.at(3)
    assert [hour for hour, _ in deployment.seen] == hours


@on_sqlite
async def test_a_tick_is_skipped_while_a_retry_of_the_last_task_runs(deployment):
    worker = await deployment.start(topic="slow")
    await deployment.at(1)
    key = (await deployment.report()).last.task
    for _ in range(2):
        await worker.supervisor.cancel(key)
        await worker.reaches(key, State.CANCELED)
        key = await worker.app.retry(key)
    await deployment.at(2)
    assert (await deployment.report()).last.outcome == "overlapped"
    assert key in (await deployment.report()).last.reason


@on_sqlite
async def test_a_clock_that_goes_back_repeats_no_tick_and_one_that_was_far_ahead_is_not_waited_for(deployment):
    worker = await deployment.start()
    for hour in (1, 0.5, 1, 2, 10_000, 2.5, 3):
        await deployment.at(hour)
        await prune(worker.store, 0)
        await worker.look()
    assert [hour for hour, _ in deployment.seen] == [1, 2, 10_000, 3]


async def test_a_change_takes_over_at_once_and_a_rollback_once_the_new_workers_are_gone(deployment):
    await deployment.start(topic="old")
    await deployment.at(1)
    new = await deployment.start(topic="new")
    restarted = await deployment.start(topic="old")
    for hour in (2, 3):
        await deployment.at(hour)
        await restarted.look()
    await deployment.at(3.5)
    await new.stop()
    await restarted.look()
    deployment.clock.advance(HOUR / 2 + HANDOVER_SECONDS)
    await restarted.look()
    await deployment.at(4.1)
    assert deployment.seen == [(1, "old"), (2, "new"), (3, "new"), (4, "old")]


@on_sqlite
async def test_a_new_expression_loses_no_tick_to_the_restart_and_fires_for_none_before_it(deployment):
    options = {"overlap": True, "catch_up": DAY}
    await (await deployment.start("0 11 * * *", **options)).stop()
    deployment.clock.advance(3.5 * HOUR)
    await deployment.start("0 * * * *", **options)
    await deployment.at(3.5)
    assert deployment.seen == [(3, "a")]


@on_sqlite
async def test_servers_and_workers_that_lack_a_schedule_do_not_stop_it(deployment):
    await deployment.start(topic="server", worker=False)
    assert not await read_schedules(deployment.store)
    await deployment.start(app={"only_tasks": ["other"]})
    lacking = await deployment.start(cron=None)
    for hour in (1, 2, 3):
        await lacking.look()
        await deployment.at(hour)
    assert deployment.seen == [(1, "a"), (2, "a"), (3, "a")]


async def test_a_schedule_that_leaves_the_code_stops_and_does_not_fire_for_the_past_when_it_returns(
    deployment, operator
):
    await (await deployment.start()).stop()
    lacking = await deployment.start(cron=None)
    await lacking.look()
    deployment.clock.advance(HOUR / 2)
    findings = (await operator.json("doctor"))["findings"]
    assert [it["level"] for it in findings if it["check"] in ("overdue", "schedules")] == ["ok", "warning"]
    assert "may have left the code" in await operator("schedules")
    deployment.clock.advance(HOUR)
    await lacking.look()
    assert not await all_keys(lacking.store)
    deployment.clock.advance(100 * DAY)
    await deployment.start()
    await deployment.at(2401.6)
    await deployment.at(2402)
    assert deployment.seen == [(2402, "a")]


async def test_erasing_its_owner_removes_a_schedules_row(deployment):
    await deployment.start()
    await deployment.at(1)
    await deployment.last.app.erase(owner=ANN)
    assert not await all_keys(deployment.store)


async def test_three_workers_that_are_being_killed_lose_and_double_no_tick(processes, store_url, tmp_path):
    env = {"DURABRIDGE_STORE": store_url, "DURABRIDGE_LEASE_SECONDS": "1", "DURABRIDGE_RETENTION_SECONDS": "0.001"}
    env |= {"DURABRIDGE_POLL_SECONDS": "0.1", "DURABRIDGE_MAX_CRASHES": "100"}
    log = tmp_path / "ran.log"

    def noted(word):
        lines = [line.split() for line in log.read_text().splitlines()] if log.exists() else []
        return [(int(tick), key) for said, tick, key in lines if said == word]

    def start(count):
        return asyncio.gather(*(processes.worker(APPS / "scheduled.py", **env) for _ in range(count)))

    workers = await start(3)
    for count in (1, 3):
        before = len(noted("admitted"))
        await eventually(lambda before=before: len(noted("admitted")) > before)
        await asyncio.gather(*(it.signal(signal.SIGKILL) for it in workers[:count]))
        workers = [*workers[count:], *await start(count)]
    next_tick = int(time.time()) + 1  # the schedule reaches it only after dealing with the one that was cut off
    ticks = set(range(min(noted("admitted"))[0], next_tick + 1))
    await eventually(lambda: ticks <= {tick for tick, _ in noted("ran")})
    tasks = set(noted("admitted") + noted("ran"))
    assert len(tasks) == len(dict(tasks))
    assert len(noted("admitted")) > len(set(noted("admitted")))  # a kill did fall where it matters


@on_sqlite
async def test_a_schedule_keeps_its_place_in_an_encrypted_store_that_is_migrated(
    deployment, operator, store_url, tmp_path, monkeypatch, clock, launch
):
    monkeypatch.setenv("DURABRIDGE_ENCRYPTION_KEY", (await operator("keys", "new")).split()[0])
    worker = await deployment.start()
    await deployment.at(1)
    await worker.stop()
    target = f"sqlite:///{tmp_path / 'moved.db'}"
    await operator("migrate", store_url, target)
    moved = Deployment(lambda: App("test", store=target, clock=clock), launch, clock)
    clock.advance(HOUR)
    await moved.start()
    await moved.at(2)
    assert (deployment.seen, moved.seen) == ([(1, "a")], [(2, "a")])
