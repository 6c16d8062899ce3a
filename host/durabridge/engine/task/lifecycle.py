"""Every way a task can change: `decide(header, command, now)` gives the change, or None for no change.

Nothing here does I/O. The caller commits the change by compare-and-set, and on a conflict reads the
header and decides again, so each rule below holds across processes.

A state says what the task needs; the lease says whether a worker is on it. So a task that was handed back
is `running` with no lease, and one with a question for its owner is `input_required` even while another branch of
it runs. `queued` means that it has never started.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Final

from durabridge.contract import (
    Admission,
    Event,
    EventBody,
    InvalidInput,
    Message,
    Preview,
    Question,
    State,
    Status,
    Task,
    TextPart,
    WrongState,
)
from durabridge.engine.approvals import notes
from durabridge.engine.budgets.totals import with_spending, with_usage
from durabridge.engine.family.records import Forward, ending_name, ordered_in
from durabridge.engine.family.relay import after_cancel, closing, relayed_after, with_relayed, without_relayed
from durabridge.engine.task.commands import (
    Answers,
    Block,
    Cancel,
    Checkpoint,
    Claim,
    Command,
    Ending,
    Finish,
    HandBack,
    Hear,
    Park,
    Resume,
    Signal,
    Subscribe,
)
from durabridge.engine.task.header import Change, Header, Subscribed
from durabridge.engine.task.mail import answer_name, posted, signal_name, verdict_name
from durabridge.engine.task.previews import preview_after
from durabridge.engine.task.records import FAILURE, PROBLEM
from durabridge.engine.task.revising import revised
from durabridge.stores import Records

_ENDINGS: Final = {State.COMPLETED, State.FAILED, State.REJECTED, State.CANCELED}
TRANSITIONS: Final[Mapping[State, set[State]]] = {
    State.QUEUED: {State.RUNNING, State.CANCELED},
    State.RUNNING: {State.SLEEPING, State.INPUT_REQUIRED, State.BLOCKED, *_ENDINGS},
    State.SLEEPING: {State.RUNNING, State.INPUT_REQUIRED, State.BLOCKED, *_ENDINGS},
    State.INPUT_REQUIRED: {State.RUNNING, State.SLEEPING, State.BLOCKED, *_ENDINGS},
    State.BLOCKED: {State.RUNNING, State.CANCELED},
    **{ending: set() for ending in _ENDINGS},
}

BLOCKED_TEXT: Final = "Waiting for an operator."


class LeaseLost(Exception):
    """Another worker has the task now."""


class IllegalTransition(Exception):
    """A fault in the engine: no command may lead outside `TRANSITIONS`."""


def admit(task: Task, request: Admission, timeout: float | None, records: Records, max_events: int) -> Change:
    now = task.updated_at  # `created_at` is later if the clock has gone back during the conversation
    task = revised(task, updated_at=task.created_at, preview=Preview())  # not that of its parent or its first try
    limit = min((it for it in (timeout, request.timeout) if it is not None), default=None)
    deadline = None if limit is None else now + limit
    subscribed = tuple(Subscribed(subscription, 0) for subscription in request.subscriptions)
    header = Header(
        task,
        due_at=now,
        deadline=deadline,
        time_limit=limit,
        max_events=max_events,
        subscribed=subscribed,
        notes_approvals=True,
    )
    if task.turn_id:
        header = revised(header, awaits_turn=True)
    return _journal(header, [request.message, task.status] if request.message else [task.status], now, records)


def with_output(admitted: Change, output: Iterable[EventBody]) -> Change:
    more = _journal(admitted.header, list(output), admitted.events[-1].at, admitted.records)
    return replace(more, events=admitted.events + more.events)


def claim_at_once(admitted: Change, claim: Claim) -> Change:
    """An admission and its first claim as one change, which saves a commit."""
    claimed = _claim(admitted.header, claim, now=admitted.events[-1].at)
    assert claimed is not None
    return Change(claimed.header, admitted.events + claimed.events, admitted.records)


def decide(header: Header, command: Command, now: float) -> Change | None:
    match command:
        case Checkpoint():
            return _checkpoint(header, command, now)
        case Claim():
            return _claim(header, command, now)
        case Answers():
            return _answer(header, command, now)
        case Hear():
            return _hear(header, command, now)
        case Signal():
            return _signal(header, command, now)
        case Cancel():
            return _cancel(header, command, now)
        case Subscribe():
            return _subscribe(header, command, now)
        case Resume():
            return _resume(header, command, now)


def _claim(header: Header, claim: Claim, now: float) -> Change | None:
    is_due = header.due_at is not None and header.due_at <= now
    is_parked = header.lease is None and header.task.status.state in (State.SLEEPING, State.INPUT_REQUIRED)
    if header.awaits_children or not (is_due or (claim.early and is_parked)):
        return None
    header = revised(
        header,
        lease=claim.lease,
        fence=header.fence + 1,
        due_at=now + claim.seconds,
        crashes=header.crashes + (header.lease is not None),
        has_cleanup=header.has_cleanup or header.lease is not None,  # nobody knows where a dead run was
        awaited_signals=(),
        warm_until=None,
    )
    return _change(header, _active(header.task.status, otherwise=_state_in_run(header)), now)


def _checkpoint(header: Header, checkpoint: Checkpoint, now: float) -> Change:
    if header.lease != checkpoint.lease:
        raise LeaseLost
    records, output = checkpoint.records, checkpoint.output
    sections = {section for section, _ in records}
    is_at_rest = isinstance(checkpoint.ending, Park) and not checkpoint.ending.is_for_permit
    header = revised(
        with_spending(header, checkpoint.spending),
        checkpoints=header.checkpoints + 1,
        crashes=0 if checkpoint.advanced or is_at_rest else header.crashes,
        has_acted=header.has_acted or "actions" in sections,
        is_polling=header.is_polling and not (checkpoint.concludes or output),
    )
    if "children" in sections:
        header = revised(header, children=header.children + len(ordered_in(records)))
    if checkpoint.closing:
        header = revised(header, closing=checkpoint.closing, deadline=None)
        if problem := records.get(("about", PROBLEM)):
            records = {**records, ("about", FAILURE): problem}
    status = _reported(header, checkpoint)
    if checkpoint.ending is not None:
        header, status = _end_run(revised(header, lease=None), status, checkpoint.ending, now)
    if status.questions:
        output += tuple(_prompt(header, it) for it in _new_for_owner(header, status) if not it.message)
    return _change(header, status, now, output, records)


def _reported(header: Header, checkpoint: Checkpoint) -> Status:
    """Return the task's status, updated with the checkpoint's questions and progress."""
    status = header.task.status
    if status.questions or checkpoint.opened_questions or status.state != State.RUNNING:
        is_stopping = header.closing or header.cancel_requested
        questions = {} if is_stopping else {it.id: it for it in status.questions + checkpoint.opened_questions}
        still_open = [it for it in questions.values() if it.id not in checkpoint.withdrawn_questions]
        status = _active(status, still_open, _state_in_run(header))
    if isinstance(checkpoint.progress, Message):
        return replace(status, text=checkpoint.progress.text, message=checkpoint.progress)
    return status if checkpoint.progress is None else replace(status, text=checkpoint.progress, message=None)


def _end_run(header: Header, status: Status, ending: Ending, now: float) -> tuple[Header, Status]:
    cancel_is_news = header.cancel_requested and not header.closing
    header = revised(header, has_cleanup=not isinstance(ending, Park | HandBack) or ending.has_cleanup)
    header = revised(header, warm_until=ending.warm_until if isinstance(ending, Park) else None)
    match ending:
        case Finish() if header.children:
            waiting = revised(header, due_at=None, deadline=None, closing=ending.status, awaits_children=True)
            return waiting, _active(status, (), State.SLEEPING)
        case Finish():
            return revised(header, due_at=None), ending.status
        case Block() if not cancel_is_news:
            return revised(header, due_at=header.deadline), Status(State.BLOCKED, BLOCKED_TEXT)
        case Park() if not cancel_is_news and ending.mail == header.mail:
            due_at = min((at for at in (ending.until, header.deadline) if at is not None), default=None)
            parked = revised(header, due_at=due_at, awaited_signals=ending.signals, is_polling=ending.is_polling)
            return parked, _active(status, ending.questions, State.SLEEPING)
        case _:  # handed back, or about to wait when mail or a cancel came that the next run must see
            return revised(header, due_at=now), status


def _answer(header: Header, answers: Answers, now: float) -> Change | None:
    taken = frozenset(
        question.id
        for question in header.task.status.questions
        if question.id in answers.by_question
        and (answers.is_in_time or question.expires_at is None or now < question.expires_at)
    )
    if not taken:
        return None
    forwards = tuple(
        Forward(to="forward", child=it.child, id_in_child=it.id_in_child, id_in_parent=it.question.id)
        for it in header.relayed
        if it.question.id in taken
    )
    due_at = now if len(forwards) < len(taken) else header.due_at
    status = header.task.status
    mail = posted(header, {answer_name(id): answers.by_question[id] for id in taken}, now)
    decided = notes.closed((it for it in status.questions if it.id in taken), answers.given_at or now)
    change = _change(
        revised(header, mail=header.mail + 1, due_at=due_at, relayed=closing(header.relayed, taken)),
        _active(status, [it for it in status.questions if it.id not in taken]),
        now,
        (answers.message,) if answers.message else (),
        {**mail, **decided},
    )
    return replace(change, errands=forwards)


def _hear(header: Header, hear: Hear, now: float) -> Change | None:
    endings = {ending_name(child): news.ending for child, news in hear.news.items() if news.ending}
    status, relayed = header.task.status, relayed_after(header, hear.news)
    if status.state.is_terminal or not (endings or relayed != header.relayed):
        return None
    own = replace(status, questions=without_relayed(header, status.questions))
    records = posted(header, endings, now) if endings else {}
    header = with_usage(header, *(news.usage for news in hear.news.values()))
    header = revised(header, relayed=relayed, children=header.children - len(endings), mail=header.mail + bool(endings))
    if header.awaits_children and header.closing and not header.children:
        return _change(header, header.closing, now, records=records)
    if endings and not (header.awaits_children or status.state == State.BLOCKED):
        header = revised(header, due_at=now if header.due_at is None else min(header.due_at, now))
    status = with_relayed(header, own, now)
    prompts = tuple(it.message or _prompt(header, it) for it in _new_for_owner(header, status))
    return _change(header, status, now, prompts, records)


def _signal(header: Header, signal: Signal, now: float) -> Change:
    status = header.task.status
    if status.state.is_terminal:
        raise WrongState(f"The task is already {status.state}.")
    due_at = now if signal.name in header.awaited_signals else header.due_at
    records = posted(header, {signal_name(signal.name): signal.value}, now)
    return _change(revised(header, mail=header.mail + 1, due_at=due_at), status, now, records=records)


def _cancel(header: Header, cancel: Cancel, now: float) -> Change | None:
    status = header.task.status
    if status.state.is_terminal or header.cancel_requested:
        return None
    header = revised(header, cancel_requested=True, relayed=after_cancel(header.relayed))
    if header.awaits_children:
        return _change(header, status, now, records=cancel.note)
    can_clean_up = header.has_cleanup and status.state != State.BLOCKED
    if header.lease is None and not (header.has_acted or header.children or can_clean_up):
        return _change(revised(header, due_at=None), Status(State.CANCELED), now, records=cancel.note)
    return _change(revised(header, due_at=now), _active(status, ()), now, records=cancel.note)


def _resume(header: Header, resume: Resume, now: float) -> Change:
    status = header.task.status
    if status.state != State.BLOCKED:
        raise WrongState(f"The task is {status.state}, not blocked.")
    records = posted(header, {verdict_name(name): verdict for name, verdict in resume.verdicts.items()}, now)
    header = revised(header, due_at=now, crashes=0, mail=header.mail + 1)
    return _change(header, _active(status), now, records={**records, **resume.note})


def _subscribe(header: Header, command: Subscribe, now: float) -> Change | None:
    others = {it.subscription.id: it for it in header.subscribed}
    earlier = others.pop(command.id, None)
    if not (command.subscription or earlier):
        return None
    if command.subscription:
        if len(others) >= command.most:
            raise InvalidInput(
                f"The number of a task's webhooks is over the limit of {command.most} (max_subscriptions)."
            )
        # A task at rest may have no more events, so its last status goes out too: nobody waits in vain.
        at_rest = header.lease is None and header.task.status.state in (State.INPUT_REQUIRED, *_ENDINGS)
        since = earlier.since if earlier else header.task.revision - at_rest
        others[command.id] = Subscribed(command.subscription, since, header.version)
    return _journal(revised(header, subscribed=tuple(others.values())), [], now, {})


def _state_in_run(header: Header) -> State:
    is_only_looking = header.is_polling and header.task.status.state == State.SLEEPING
    return State.SLEEPING if is_only_looking else State.RUNNING


def _new_for_owner(header: Header, status: Status) -> list[Question]:
    asked = {question.id for question in header.task.status.questions}
    return [question for question in status.questions if question.id not in asked and not question.approvers]


def _prompt(header: Header, question: Question) -> Message:
    return Message(f"{header.task.key}-{question.id}", "agent", (TextPart(question.prompt),))


def _active(status: Status, questions: Iterable[Question] | None = None, otherwise: State = State.RUNNING) -> Status:
    """Make an unfinished task's status. Only a question for the owner, not approvers, makes it `input_required`."""
    open = status.questions if questions is None else tuple(questions)
    state = State.INPUT_REQUIRED if any(not question.approvers for question in open) else otherwise
    return Status(state, "" if status.state == State.BLOCKED else status.text, open, status.internal, status.message)


def _change(
    header: Header,
    status: Status,
    now: float,
    output: tuple[EventBody, ...] = (),
    records: Records | None = None,
) -> Change:
    before = header.task.status
    if header.relayed:
        status = with_relayed(header, status, now)
    if status.state != before.state and status.state not in TRANSITIONS[before.state]:
        raise IllegalTransition(f"{before.state} to {status.state}")
    is_news = status is not before and status != before
    if is_news and (status.questions or before.questions):
        records = {**notes.noted(header, status, now), **(records or {})}
    return _journal(header, (*output, status) if is_news else output, now, records or {})


def _journal(header: Header, bodies: Sequence[EventBody], now: float, records: Records) -> Change:
    """Append `bodies` to the task's journal as events. A new status must be the last of them."""
    task = header.task
    events: tuple[Event, ...] = ()
    if bodies:
        events = tuple(Event(id, now, body) for id, body in enumerate(bodies, task.revision + 1))
        last = events[-1]
        status, at = (last.body, now) if isinstance(last.body, Status) else (task.status, task.updated_at)
        first_event = max(1, last.id - header.max_events + 1)
        task = revised(
            task,
            status=status,
            updated_at=max(at, task.updated_at),
            revision=last.id,
            first_event=first_event,
            preview=preview_after(task.preview, events),
        )
    return Change(revised(header, task=task, version=header.version + 1), events, records, at=now)
