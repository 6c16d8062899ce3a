"""The lifecycle's rules, under any order of commands."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from durabridge import State, WrongState
from durabridge.contract import Admission, Manifest, Question, Status, Task
from durabridge.engine.task import lifecycle as life
from tests.support import ANN

LEASES = st.sampled_from(["a", "b"])
QUESTIONS = st.lists(st.sampled_from([Question("x", "X?", {}), Question("y", "Y?", {}, 50)]), unique_by=id).map(tuple)
ENDINGS = st.one_of(
    st.none(),
    st.builds(life.Park, st.integers(0, 1), st.sampled_from([None, 30]), QUESTIONS, st.just(("s",))),
    st.just(life.HandBack()),
    st.just(life.Block()),
    st.sampled_from([life.Finish(Status(state)) for state in State if state.is_terminal]),
)
COMMANDS = st.one_of(
    st.builds(life.Claim, LEASES, st.just(10)),
    st.builds(life.Checkpoint, LEASES, progress=st.sampled_from([None, "busy"]), ending=ENDINGS),
    st.sampled_from([life.Answers({"x": b"1"}), life.Answers({"y": b"2"}), life.Signal("s", b"3")]),
    st.sampled_from([life.Cancel(), life.Resume()]),
)


def admitted():
    task = Task("k", ANN, Manifest("t", "1", ""), "c", Status(State.QUEUED), 0, 0, 0, "policy", ("grant",))
    return life.admit(task, Admission("t", {}), None, {}, 100).header


def after(*commands, now=1):
    header = admitted()
    for command in commands:
        header = life.decide(header, command, now).header
    return header


@settings(max_examples=400)
@given(st.lists(st.tuples(COMMANDS, st.sampled_from([0, 0, 20])), min_size=8, max_size=30))
def test_no_order_of_commands_breaks_a_promise(steps):
    header, now = admitted(), 0
    for command, passed in steps:
        now += passed
        try:
            change = life.decide(header, command, now)
        except (life.LeaseLost, WrongState):
            continue
        if change is None:
            continue
        before, header = header, change.header
        task, state = header.task, header.task.status.state

        assert not before.task.status.state.is_terminal
        assert header.version == before.version + 1
        assert [event.id for event in change.events] == list(range(before.task.revision + 1, task.revision + 1))
        assert task.status == before.task.status or change.events[-1].body == task.status
        assert (task.owner, task.policy_revision, task.grants) == (ANN, "policy", ("grant",))
        assert bool(task.status.questions) == (state == State.INPUT_REQUIRED)
        if isinstance(command, life.Checkpoint):
            assert command.lease == before.lease
        if isinstance(command, life.Claim):
            assert header.fence == before.fence + 1
        if state.is_terminal:
            assert (header.lease, header.due_at) == (None, None)
        elif state == State.RUNNING or header.cancel_requested:
            assert header.due_at is not None
        if state in (State.SLEEPING, State.BLOCKED):
            assert header.lease is None


def test_a_lease_is_taken_over_only_once_it_has_run_out():
    held = after(life.Claim("a", 10))
    assert life.decide(held, life.Claim("b", 10), 10.9) is None
    taken = life.decide(held, life.Claim("b", 10), 11).header
    assert (taken.fence, taken.crashes) == (2, 1)
    with pytest.raises(life.LeaseLost):
        life.decide(taken, life.Checkpoint("a"), 11)


def test_a_signal_that_races_with_parking_is_not_missed():
    header = after(life.Claim("a", 10), life.Signal("s", b"1"), life.Checkpoint("a", ending=life.Park(mail=0)))
    assert (header.task.status.state, header.due_at) == (State.RUNNING, 1)


def test_only_an_awaited_signal_wakes_a_task():
    parked = (life.Claim("a", 10), life.Checkpoint("a", ending=life.Park(0, signals=("s",))))
    assert after(*parked, life.Signal("other", b"1")).due_at is None
    assert after(*parked, life.Signal("s", b"1")).due_at == 1


def test_an_answer_after_the_expiry_is_not_taken():
    park = life.Park(0, 50, (Question("q", "?", {}, expires_at=50),))
    header = after(life.Claim("a", 10), life.Checkpoint("a", ending=park))
    assert life.decide(header, life.Answers({"q": b"1"}), 49).records["mail", "answer q"] == b"1"
    assert life.decide(header, life.Answers({"q": b"1"}), 50) is None
