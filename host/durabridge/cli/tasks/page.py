"""A task's report as text: what matters to someone on call comes first, and long lists are cut."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Final, TypeVar

from durabridge.cli.plain import brief, counted, quoted, stamp, table, when
from durabridge.cli.tasks.advice import advise
from durabridge.cli.tasks.approvals import approval_lines
from durabridge.cli.tasks.usage import usage_lines
from durabridge.engine.budgets.amounts import in_words
from durabridge.engine.operating.inspection import (
    ApprovalReport,
    CallReport,
    Moment,
    ReportedWait,
    TaskReport,
    TaskSummary,
    WebhookReport,
)
from durabridge.engine.operating.interventions import Intervention

T = TypeVar("T")

FIRST: Final = 5
LAST: Final = 15
MOST_WAITS: Final = 5
MOST_TRACEBACKS: Final = 3
_UNEVENTFUL: Final = ("done", "approved")
_ENGINE_FRAMES: Final = re.compile(
    # Its own, and those of the thread pool that follow them for a sync step.
    r'(?m)(?:^  File ".*[/\\]durabridge[/\\]engine[/\\].*\n(?:    .*\n)*'
    r'(?:  File ".*concurrent.futures.*\n(?:    .*\n)*)*)+'
)


def page(report: TaskReport, store_option: str, *, whole: bool) -> Iterator[str]:
    task, now = report.task, report.now
    yield from _heading(report)
    sections = {
        "Waits for": waiting(report.waits, task, now, store_option, whole=whole),
        "Problem (clients never see this)": traceback_lines(report.problem, whole),
        'Failure (clients see only "Internal error")': traceback_lines(report.failure, whole),
        "Operators": (line for it in report.interventions for line in _intervention(it, whole)),
        "Approvals": _approvals(report.approvals, whole),
        "Usage": usage_lines(report.usage, task.id),
        _steps_title(report.steps): _steps(report, whole),
        "Errors of steps": _tracebacks(report, whole),
        "Webhooks": (line for it in report.webhooks for line in _webhook(it, now)),
        "Timeline": table(_cut(report.timeline, timeline_row, whole), "  "),
    }
    for title, section in sections.items():
        if lines := list(section):
            yield from ("", title, *lines)


def waiting(
    waits: Sequence[ReportedWait], task: TaskSummary, now: float, store_option: str, *, whole: bool = False
) -> Iterator[str]:
    for wait in waits if whole else waits[:MOST_WAITS]:
        advice = advise(wait, task, now, store_option)
        yield f"  {advice.waits_for}"
        yield from (f"    {remedy}" for remedy in advice.remedies)
    if not whole and len(waits) > MOST_WAITS:
        yield f"  … and {len(waits) - MOST_WAITS:,} more (show --all)"


def timeline_row(moment: Moment) -> list[str]:
    more = f" (the last of {moment.events:,} updates)" if moment.events > 1 else ""
    return [stamp(moment.at), f"{moment.what:14}", brief(moment.text) + more]


def traceback_lines(text: str | None, whole: bool = False) -> list[str]:
    """A quoted traceback. Unless `whole`, the engine's frames are left out, since they would bury the app's."""
    return quoted(text if whole else _ENGINE_FRAMES.sub("  … in durabridge\n", text)) if text else []


def _heading(report: TaskReport) -> Iterator[str]:
    task, now = report.task, report.now
    ending = (
        f", and will end {task.ending_as} once it has stopped and its actions are in order" if task.ending_as else ""
    )
    facts = {
        "Task": task.id,
        "Title": task.title,
        "Name": f"{task.name}, version {task.version}",
        "State": f"{task.state} since {when(task.updated_at, now)}{ending}",
        "Status": brief(task.text, 300),
        "Owner": f"{brief(task.actor)} of {brief(task.tenant)}",
        "Retry of": task.retry_of,
        "Retried as": task.retried_as,
        "Parent": task.parent,
        "Schedule": task.tick and f"{task.tick.schedule}, for its tick of {stamp(task.tick.at)}",
        "Conversation": brief(task.conversation, 300),
        "Created": when(task.created_at, now),
        "Deadline": task.deadline and not task.state.is_terminal and when(task.deadline, now),
        "Runs": f"{task.runs:,}" + (f", and {task.crashes} in a row died" if task.crashes else ""),
        "Arguments": report.arguments and brief(report.arguments, 2000),
    }
    return table([(label, fact) for label, fact in facts.items() if fact])


def _intervention(it: Intervention, whole: bool) -> Iterator[str]:
    action = brief(repr(it.action))
    did = {
        "cancel": "canceled it",
        "resume": "resumed it",
        "retry": "retried it",
        "done": f"resolved {action} as done" + (f", with {brief(it.value)}" if it.value else ""),
        "failed": f"resolved {action} as failed: {brief(it.reason or '', 300)}",
    }
    yield f"  {stamp(it.at)}  {brief(it.by)} {did[it.kind]}"
    if it.problem:
        yield from quoted(it.problem if whole else brief(it.problem.partition("\n")[0], 200), "    ")


def _approvals(approvals: Sequence[ApprovalReport], whole: bool) -> Iterator[str]:
    shown = approvals if whole else approvals[-LAST:]
    if len(shown) < len(approvals):
        yield f"  … {len(approvals) - len(shown):,} earlier (--all)"
    for approval in shown:
        yield from approval_lines(approval, whole=whole)


def _steps_title(steps: Sequence[CallReport]) -> str:
    outcomes = Counter(it.outcome for it in steps).most_common()
    return f"Steps ({', '.join(f'{number:,} {outcome}' for outcome, number in outcomes)})"


def _steps(report: TaskReport, whole: bool) -> Iterator[str]:
    def row(it: CallReport) -> list[str]:
        notes = [
            it.child and f"child {it.child}",
            it.by and f"by {brief(it.by)}",
            it.until and f"until {when(it.until, report.now)}",
            it.idempotency_key and f"idempotency key {it.idempotency_key}",
            f"used {in_words(it.used)}" if it.used else None,
            it.error and brief(it.error),
            it.value and f"= {brief(it.value, 200)}",
        ]
        tries = str(it.attempts or "")
        took = f"{it.spans[-1][1]:,.3f} s" if it.spans else ""
        return [brief(it.name, 60), it.kind, it.outcome, tries, took, "; ".join(it for it in notes if it)]

    # Those that went wrong, or took several tries, must not be lost among thousands that did not.
    troubled = [index for index, it in enumerate(report.steps) if it.outcome not in _UNEVENTFUL]
    retried = [index for index, it in enumerate(report.steps) if it.attempts > 1 or it.kind == "action"]
    rows = _cut(report.steps, row, whole, keep=[*troubled[-LAST:], *retried[-FIRST:]])
    return table([["NAME", "KIND", "OUTCOME", "TRIES", "TOOK", ""], *rows] if rows else [], "  ")


def _tracebacks(report: TaskReport, whole: bool) -> Iterator[str]:
    """The steps' tracebacks, each only once, and without those already shown as the task's problem."""
    names: dict[str, list[str]] = {}
    for it in reversed(report.steps):
        if it.traceback and it.traceback.strip() not in f"{report.problem}{report.failure}":
            names.setdefault(it.traceback, []).append(it.name)
    for traceback, [name, *others] in list(names.items())[: None if whole else MOST_TRACEBACKS]:
        yield f"  {brief(name)}" + (f", and {len(others):,} more like it" if others else "")
        yield from traceback_lines(traceback, whole)
    if not whole and len(names) > MOST_TRACEBACKS:
        yield f"  … and {len(names) - MOST_TRACEBACKS:,} more (--all)"


def _webhook(it: WebhookReport, now: float) -> Iterator[str]:
    yield (
        f"  {brief(it.id)} to {brief(it.destination)} ({it.sink}): {counted(it.delivered, 'event')} delivered, "
        f"{it.pending:,} pending, after {it.tries:,} {'try' if it.tries == 1 else 'tries'}"
    )
    if it.delivered_at:
        yield f"    Last delivery: {when(it.delivered_at, now)}"
    if it.failed_at:
        yield f"    Last error: {when(it.failed_at, now)}: {brief(it.last_error or '', 300)}"
    if it.given_up:
        yield (
            f"    Given up on {counted(it.given_up, 'event')}, from event {it.next_event}, after "
            f"{counted(it.failures, 'failure')} in a row. They are sent if the client sets the webhook again."
        )
    elif it.in_flight:
        yield f"    A worker is delivering event {it.next_event} now."
    elif it.due_at and it.due_at > now:
        yield f"    Event {it.next_event} has failed {counted(it.failures, 'time')}. Next try: {when(it.due_at, now)}"
    elif it.due_at:
        yield f"    Waits for a worker that has the {it.sink} bridge, since {when(it.due_at, now)}"
    if it.last_refusal:
        yield (
            f"    Refused by the receiver: {counted(it.skipped, 'event')} skipped, {it.shortened:,} shortened. "
            f"{brief(it.last_refusal, 300)}"
        )
    if it.dropped:
        yield f"    Never sent: {counted(it.dropped, 'event')} that the task no longer kept (max_events)."


def _cut(
    items: Sequence[T], row: Callable[[T], list[str]], whole: bool, keep: Sequence[int] = ()
) -> list[list[str] | str]:
    """The first and the last few, and those at the indexes to `keep`."""
    every = range(len(items))
    shown = every if whole or len(items) <= 2 * (FIRST + LAST) else sorted({*every[:FIRST], *every[-LAST:], *keep})
    rows: list[list[str] | str] = []
    for before, index in zip([-1, *shown], shown, strict=False):
        if index > before + 1:
            rows.append(f"… {index - before - 1:,} more (--all)")
        rows.append(row(items[index]))
    return rows
