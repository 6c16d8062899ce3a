"""The promises hold for any tasks, any order of events and any faults.

For a long run: `MODEL_EXAMPLES=5000 MODEL_SEED=7 pytest -m "" tests/faults/test_model.py`.
"""

import itertools
import os
from dataclasses import replace
from pkgutil import resolve_name

import pytest
from hypothesis import HealthCheck, event, example, given, seed, settings
from hypothesis import strategies as st

from durabridge.engine.runs.ledger import Ledger
from durabridge.engine.task import lifecycle
from durabridge.engine.task.records import read_all_calls
from tests.faults.breakages import BREAKAGES
from tests.faults.clients import simulate
from tests.faults.points import Fault
from tests.faults.workload import ACTIONS, STEPS, TIMEOUTS, WAITS, WAYS, Child, Plan

EXAMPLES = int(os.environ.get("MODEL_EXAMPLES", 15))
CALLS = [*STEPS, *ACTIONS, *WAITS]


def plans_of(calls, most_stages, **options):
    return st.builds(
        Plan,
        stages=st.lists(st.lists(calls, min_size=1, max_size=3), min_size=1, max_size=most_stages),
        fails=st.sampled_from([False] * 5 + [True]),
        timeout=st.sampled_from([None] * 12 + [*TIMEOUTS]),
        cancel_at=st.sampled_from([None] * 18 + [*range(1, 13)]),
        **options,
    )


@st.composite
def calls(draw, depth):
    if not depth or draw(st.sampled_from([True, True, False])):
        return draw(st.sampled_from(CALLS))
    way, plan = draw(st.sampled_from(WAYS)), draw(plans_of(calls(depth - 1), 2))
    if way in ("run in a hurry", "start and cancel") and draw(st.booleans()):  # so that a lost cancel shows
        plan = replace(plan, stages=[*plan.stages, ["hold"]])
    return Child(way, plan)


plans = plans_of(calls(depth=2), 4, webhook=st.booleans(), ticks=st.sampled_from([False] * 5 + [True]))
faults = st.lists(st.tuples(st.integers(0, 8) | st.integers(0, 30), st.sampled_from(Fault)), min_size=3, max_size=12)

# Whatever else is drawn, every call meets every fault, and a cancel follows every kind of commit.
EVERY_CALL = [
    Plan([CALLS[start::4] for start in range(4)], webhook=True),
    Plan([["long step", "retried step"]], ticks=True),
    Plan([["limited step"] * 2]),
    Plan([["action"], ["step"]], fails=True),
]
EVERY_CANCEL = [Plan([["step"], ["action"], ["sleep"], ["action"]], cancel_at=at) for at in range(1, 12)]
ASKS = Plan([["ask", "approved action"]])
HOLDS = Plan([["action"], ["hold"]])
EVERY_CHILD = [
    Plan([[Child(way, ASKS) for way in WAYS]]),
    Plan([[Child("run", Plan([[Child("run", ASKS)]], fails=True)), Child("run", replace(HOLDS, timeout=2))]]),
    Plan([[Child("start and forget", HOLDS)]], fails=True),
    Plan([[Child("run", HOLDS), Child("run as cleanup", ASKS)]], cancel_at=4),
    Plan([[Child("start and wait", HOLDS)]], timeout=8),
]


def schedule(faults):
    return [it for spared, fault in faults for it in (*[None] * spared, fault)]


@pytest.fixture
def new_url(store_url):
    """An empty store for each example: another file, or another prefix."""
    return (f"{store_url}-{number}" for number in itertools.count()).__next__


@pytest.mark.slow
@pytest.mark.timeout(300 + 2 * EXAMPLES)
@seed(int(os.environ.get("MODEL_SEED", 0)))
@settings(max_examples=EXAMPLES, suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow])
@given(plans=st.lists(plans, min_size=1, max_size=3), faults=faults, order=st.integers(0, 2**32))
@example(plans=EVERY_CANCEL, faults=[], order=0)
@example(plans=EVERY_CALL, faults=[(1, Fault.REPLY_LOST)] * 40, order=0)
@example(plans=EVERY_CALL, faults=[(3, fault) for fault in Fault] * 2, order=0)
@example(plans=EVERY_CHILD, faults=[(9, fault) for fault in Fault] * 2, order=0)
def test_no_faults_break_a_promise(new_url, plans, faults, order):
    history = simulate(new_url(), plans, schedule(faults), order)
    for fault in history.faults:  # for --hypothesis-show-statistics
        event(fault.value)
    for task in history.tasks.values():
        event(f"a task is {task.header.task.status.state}, at depth {len(task.header.task.lineage)}")


def try_each_commit(new_url, plan, fault):
    for spared in range(10):
        simulate(new_url(), [plan], schedule([(spared, fault)]), 0)


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
class TestABrokenEngineIsNoticed:
    def test_without_the_fence(self, new_url, monkeypatch):
        async def write_regardless(ledger):
            ledger.header = await ledger._read_header()

        def unfenced(header, checkpoint, now, fenced=lifecycle._checkpoint):
            return fenced(header, replace(checkpoint, lease=header.lease), now)

        monkeypatch.setattr(Ledger, "refresh", write_regardless)
        monkeypatch.setattr(lifecycle, "_checkpoint", unfenced)
        with pytest.raises(AssertionError, match=r"^One writer"):
            try_each_commit(new_url, Plan([["long step"]] * 3), Fault.PAUSES_BEFORE)

    def test_when_it_forgets_an_intent(self, new_url, monkeypatch):
        async def only_settled(store, key):
            return {name: call for name, call in (await read_all_calls(store, key)).items() if call.is_settled}

        monkeypatch.setattr("durabridge.engine.runs.ledger.read_all_calls", only_settled)
        with pytest.raises(AssertionError, match=r"^An action is dispatched at most once"):
            try_each_commit(new_url, Plan([["action"]]), Fault.DIES_BEFORE)

    @pytest.mark.parametrize(("promise", "plan", "target", "breakage"), BREAKAGES.values(), ids=BREAKAGES)
    def test_when_it(self, new_url, monkeypatch, promise, plan, target, breakage):
        monkeypatch.setattr("tests.faults.simulation.STRANDED_AFTER", 30)
        monkeypatch.setattr(f"durabridge.engine.{target}", breakage(resolve_name(f"durabridge.engine.{target}")))
        with pytest.raises(AssertionError, match=f"^{promise}"):
            simulate(new_url(), [plan], [], 0)
