"""A quick run of the generated programs. `replay.py` makes a long one."""

from durabridge.engine.runs.function import Function
from tests.differential.replay import try_programs


def test_programs_observe_the_same_after_a_fault_at_any_commit():
    lives, faults = try_programs(range(60))
    for error in faults.values():
        raise error
    assert lives > 500


def kinds_of_fault():
    return {error.args[0] for error in try_programs(range(15))[1].values()}


def test_an_engine_that_does_not_record_timers_is_noticed(monkeypatch):
    monkeypatch.setattr(Function, "timer_is_set", lambda *_: None)
    assert kinds_of_fault() & {"a replay saw something else", "it was blocked"}
