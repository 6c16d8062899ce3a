"""A quick run of the generated programs. `replay.py` makes a long one."""

import pytest

from durabridge.engine.inheritance.records import Spares
from durabridge.engine.runs.function import Function
from durabridge.engine.runs.recorder import Recorder
from tests.differential import nests, retries
from tests.differential.replay import try_programs


@pytest.mark.timeout(300)
@pytest.mark.parametrize("seeds", [range(10), pytest.param(range(10, 60), marks=pytest.mark.slow)])
def test_programs_observe_the_same_after_a_fault_at_any_commit(seeds):
    lives, faults = try_programs(seeds)
    for error in faults.values():
        raise error
    assert lives > 8.4 * len(seeds)


def kinds_of_fault():
    return {error.args[0] for error in try_programs(range(15))[1].values()}


def test_an_engine_that_does_not_record_timers_is_noticed(monkeypatch):
    monkeypatch.setattr(Function, "timer_is_set", lambda *_: None)
    assert kinds_of_fault() & {"a replay saw something else", "it was blocked"}


def test_programs_that_are_stopped_and_retried_complete_and_repeat_no_action():
    count, faults = retries.try_programs(range(40))
    for error in faults.values():
        raise error
    assert count > 20


def test_a_retry_that_forgets_done_actions_is_noticed(monkeypatch):
    monkeypatch.setattr(Spares, "action_for", lambda *_: None)
    assert any(retries.try_programs([seed])[1] for seed in range(400))  # about one program in fifty shows it


def test_nested_steps_repeat_nothing_after_a_fault_at_any_commit():
    lives, faults = nests.try_programs(range(6))
    for error in faults.values():
        raise error
    assert lives > 50


def test_a_nested_step_that_forgets_its_calls_in_a_crash_is_noticed(monkeypatch):
    monkeypatch.setattr(Recorder, "recall", lambda *_: None)
    assert nests.try_programs(range(3))[1]
