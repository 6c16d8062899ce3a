"""The lifecycle's rules, under any order of commands."""

from random import Random

import pytest

from durabridge import InvalidInput, State, WrongState
from durabridge.contract import DECISION, Admission, ApprovalRequest, Manifest, Question, Status, Subscription, Task
from durabridge.engine.task import lifecycle as life
from durabridge.engine.task.header import delivery_key, to_commit
from durabridge.stores import Owner
from tests.support import ANN

MOST_SUBSCRIPTIONS = 2
APPROVAL = ApprovalRequest("pay", {"cents": 5})
ALL_QUESTIONS = [
    Question("x", "X?", {}),
    Question("y", "Y?", {}, expires_at=50),
    Question("own", "Pay?", DECISION, approval=APPROVAL),
    Question("theirs", "Pay?", DECISION, expires_at=90, approval=APPROVAL, approvers=("bob", "cat")),
]

LAST_STATUSES = [Status(state) for state in State if state.is_terminal]


def some(random, items):
    return tuple(item for item in items if random.random() < 0.3)


def a_checkpoint(random, header):
    """As a run would send it, and now and then one that has lost its lease."""
    closing = random.choice(LAST_STATUSES) if random.random() < 0.1 else None
    waits_for = () if closing or header.closing else some(random, ALL_QUESTIONS)
    mail_seen = header.mail - (random.random() < 0.2)
    park = life.Park(mail_seen, random.choice([None, 30]), waits_for, ("s",), has_cleanup=random.random() < 0.3)
    finish = life.Finish(random.choice(LAST_STATUSES))
    return life.Checkpoint(
        header.lease if random.random() < 0.9 else "lost",
        records=dict(some(random, [(("actions", "pay"), b"{}")])),
        progress=random.choice([None, "busy"]),
        opened_questions=some(random, ALL_QUESTIONS),
        withdrawn_questions=frozenset(it.id for it in some(random, ALL_QUESTIONS)),
        closing=closing,
        ending=random.choice([None, None, None, park, park, park, life.HandBack(), life.Block(), finish]),
    )


def a_command(random, header):
    claim = life.Claim(random.choice("ab"), 10, early=random.random() < 0.3)
    if random.random() < 0.5:
        return a_checkpoint(random, header) if header.lease else claim
    answers = life.Answers({it.id: b"1" for it in some(random, ALL_QUESTIONS)})
    id = random.choice("pqr")
    subscribe = life.Subscribe(id, Subscription(id, "hook", "there", {}), MOST_SUBSCRIPTIONS)
    others = [life.Subscribe(id, None, MOST_SUBSCRIPTIONS), life.Signal("s", b"3"), life.Resume(), life.Cancel()]
    return random.choice([claim, answers, answers, subscribe, subscribe, *others])


def admitted():
    task = Task("k", ANN, Manifest("t", "1", ""), "c", Status(State.QUEUED), 0, 0, 0, "policy", ("grant",))
    return life.admit(task, Admission("t", {}), None, {}, 100).header


def after(*commands, now=1):
    header = admitted()
    for command in commands:
        header = life.decide(header, command, now).header
    return header


def test_no_order_of_commands_breaks_a_promise():
    reached = set()
    for seed in range(500):
        random, header, now = Random(seed), admitted(), 0
        for _ in range(30):
            now += random.choice([0, 0, 20])
            command = a_command(random, header)
            try:
                change = life.decide(header, command, now)
            except (life.LeaseLost, WrongState, InvalidInput) as refusal:
                reached.add(type(refusal).__name__)
                continue
            if change:
                for check in (check_journal, check_lease, check_questions, check_subscriptions, check_ending):
                    check(header, command, change)
                reached.update(landmarks(header, command, change.header))
                header = change.header

    refusals = {"LeaseLost", "WrongState", "InvalidInput"}
    assert reached == {*State, *refusals, "approvers", "closing with a question open", "cancel after an action"}


def landmarks(before, command, header):
    """Shows that the checks were put to work."""
    yield header.task.status.state
    if any(question.approvers for question in header.task.status.questions):
        yield "approvers"
    if header.closing and before.task.status.questions:
        yield "closing with a question open"
    if isinstance(command, life.Cancel) and before.has_acted and not before.lease:
        yield "cancel after an action"


def check_journal(before, command, change):
    task = change.header.task
    assert change.header.version == before.version + 1
    assert [event.id for event in change.events] == list(range(before.task.revision + 1, task.revision + 1))
    assert task.status == before.task.status or change.events[-1].body == task.status
    assert (task.owner, task.policy_revision, task.grants) == (ANN, "policy", ("grant",))


def check_lease(before, command, change):
    header, status = change.header, change.header.task.status
    if isinstance(command, life.Checkpoint):
        assert command.lease == before.lease
    if isinstance(command, life.Claim):
        assert header.fence == before.fence + 1
    if status.state.is_terminal:
        assert (header.lease, header.due_at) == (None, None)
    elif status.state == State.RUNNING or (header.cancel_requested and not header.closing):
        assert header.due_at is not None
    if status.state in (State.SLEEPING, State.BLOCKED):
        assert header.lease is None


def check_questions(before, command, change):
    header, status = change.header, change.header.task.status
    for_owner = [question for question in status.questions if not question.approvers]
    assert bool(for_owner) == (status.state == State.INPUT_REQUIRED)
    if header.closing or header.cancel_requested or status.state.is_terminal:
        assert not status.questions
    if isinstance(command, life.Answers):
        assert {it.id for it in before.task.status.questions} > {it.id for it in status.questions}

    in_history = [event.body.id for event in change.events if not isinstance(event.body, Status)]
    assert "k-theirs" not in in_history
    asked = {actor for question in status.questions for actor in question.approvers or ["ann"]}
    inboxes = to_commit(change, before).inboxes
    assert inboxes == {Owner("acme", actor) for actor in asked} or not (asked or before.task.status.questions)


def check_subscriptions(before, command, change):
    subscribed = change.header.subscribed
    assert len({it.subscription.id for it in subscribed}) == len(subscribed) <= MOST_SUBSCRIPTIONS
    if not isinstance(command, life.Subscribe):
        assert subscribed == before.subscribed
    cursors = {it.subscription.id: it.since for it in before.subscribed}
    assert all(it.since == cursors.get(it.subscription.id, it.since) for it in subscribed)
    if change.events:
        made_due = {effect.key for effect in to_commit(change, before).effects}
        assert made_due == {delivery_key("k", it.subscription) for it in subscribed}


def check_ending(before, command, change):
    header = change.header
    if before.task.status.state.is_terminal:
        assert isinstance(command, life.Subscribe)
        assert header.task == before.task
    elif header.task.status.state.is_terminal and (header.has_acted or before.lease):
        assert isinstance(command, life.Checkpoint)  # only a run can undo what was done
    assert header.has_acted >= before.has_acted
    assert header.cancel_requested >= before.cancel_requested
    if header.closing:
        assert header.deadline is None  # which would cut its undos short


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
