"""The summary of a run: what was done, how much of it the faults cut off, and what was wrong."""

import json
from collections import Counter
from statistics import median

from tests.chaos.checker import most_at_once

SHOWN = 5


def summary(history, violations):
    tasks, fleet = history.tasks, history.fleet

    def facts(kind):
        return [fact for task in tasks for fact in task.of(kind)]

    faults = fleet.of("fault")
    hooked = [[fact["event"]["id"] for fact in task.of("webhook")] for task in tasks if task.plan.webhook]
    chunks = [[event for event in audit["events"] if "text" in event] for audit in facts("audit")]
    lines = {
        "Faults": _counts(fault["fault"] for fault in faults),
        "Kills": sum(fault["fault"].startswith("kill") for fault in faults),
        "In flight": f"a median of {median([fault['in_flight'] for fault in faults] or [0]):g} tasks at a fault",
        "Tasks": f"{len(tasks)}: " + _counts(task.audit["state"] if task.audit else "unread" for task in tasks),
        "Reads": _counts(fact["via"] for fact in facts("read")),
        "Streams": _counts(fact["via"] for fact in facts("stream")),
        "Webhooks": f"{sum(len(set(ids)) for ids in hooked)} events of {len(hooked)} tasks, "
        f"and {sum(len(ids) - len(set(ids)) for ids in hooked)} repeats",
        "Actions": _counts(fact["kind"] for task in tasks for fact in task.of("dispatched", "reconciled", "undone")),
        "Answers": _counts(fact["via"] for fact in facts("answered")),
        "Decisions": _counts("approvals" if fact["approved"] else "denials" for fact in facts("deciding")),
        "Children": _counts(state for fact in fleet.of("listed") for state in fact["children"].values()),
        "Limit": f"{len(facts('enter'))} attempts, and at most {most_at_once(history)} at once",
        "Ticks": len({fact["tick"] for fact in fleet.of("tick")}),
        "Cancels": _counts(fact["via"] for fact in facts("canceled")),
        "Retractions": sum(not event["append"] for events in chunks for event in events[1:]),
        "Lost wakes": len(fleet.of("dropped wake")),
        "Retries": _counts(f"after {fact['after']}" for fact in facts("retry")),
        "Violations": _counts(violation.rule for violation in violations),
    }
    details = []
    for rule in dict.fromkeys(it.rule for it in violations):  # so that many of one kind hide no other
        broken = [it for it in violations if it.rule == rule]
        details += [line for violation in broken[:SHOWN] for line in _describe(violation)]
        if len(broken) > SHOWN:
            details.append(f"\nAnd {len(broken) - SHOWN} more of {rule}.")
    return "\n".join([*(f"{label:12} {text}" for label, text in lines.items()), *details])


def _counts(names):
    return ", ".join(f"{count} {name}" for name, count in Counter(names).most_common()) or "none"


def _describe(violation):
    yield f"\n{violation.rule}: {violation.problem}"
    if violation.task:
        yield f"  {violation.task.plan}"
        yield from (f"  {json.dumps(fact)}" for fact in violation.task.facts)
