"""The decision of what a run does next, in every situation that can be described."""

import asyncio
import itertools
from contextvars import copy_context
from dataclasses import replace
from typing import get_args

from durabridge.engine.runs.jobs import Jobs
from durabridge.engine.runs.phases import REPLAY_PATIENCE, Phase, Situation, decide, kinds_that_may_end
from durabridge.engine.runs.replay import Next
from durabridge.engine.runs.resting import Rest
from durabridge.engine.runs.waits import Kind

CHOICES = {
    "phase": get_args(Phase),
    "next_turn": get_args(Next),
    "rest": list(Rest),
    "stuck_seconds": [0, 10, REPLAY_PATIENCE],
    "due": [frozenset(), frozenset(Kind)],
    **{flag: [False, True] for flag in ("is_still", "is_busy", "has_early_turn", "is_held_up", "is_stop_asked")},
}
EVERY = [Situation(**dict(zip(CHOICES, values, strict=True))) for values in itertools.product(*CHOICES.values())]


def situations_for(*moves):
    found = [it for it in EVERY if decide(it) in moves]
    assert found
    return found


def test_the_function_is_given_nothing_until_it_is_still():
    assert all(it.is_still for it in situations_for("give turn", "give early", "stop function"))


def test_no_length_of_waiting_changes_the_order_of_recorded_calls():
    assert all(it.rest is Rest.ON_CTX for it in situations_for("give early"))


def test_a_run_does_not_park_or_stop_its_function_with_work_in_flight():
    assert not any(it.is_busy or it.next_turn == "unsaved" for it in situations_for("park", "stop function"))


def test_no_action_begins_and_no_question_shows_during_a_replay_or_a_stop():
    held_back = [it for it in EVERY if it.phase in ("replaying", "stopping")]
    assert not any(kinds_that_may_end(it) & {Kind.ACTION, Kind.OUTCOME} for it in held_back)


def test_a_replay_that_hangs_does_not_hold_a_cancel_up_for_ever():
    for turn in ("coming", "unreached", "unwanted"):
        hanging = Situation("replaying", turn, stuck_seconds=REPLAY_PATIENCE)
        assert decide(hanging) == "idle"
        assert decide(replace(hanging, is_stop_asked=True)) != "idle"


async def test_a_step_that_has_just_returned_is_not_left_to_be_cut_off_for_ever():
    async def step():
        pass

    jobs = Jobs(poke=lambda: None)
    job = jobs.start(step(), copy_context(), cancellable=True, then=lambda: None)
    assert jobs.to_cut_off() == [job]
    await asyncio.sleep(0)
    assert job.task.done()
    assert job.task in jobs.tasks  # its callbacks come one turn of the loop later
    job.cancel()
    assert not jobs.to_cut_off()
