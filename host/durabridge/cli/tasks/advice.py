"""Says in plain words what a task waits for, and what would help."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import quote

from durabridge.cli.plain import brief, counted, when
from durabridge.engine.operating.inspection import ReportedWait, TaskSummary


@dataclass(frozen=True, slots=True)
class Advice:
    waits_for: str
    remedies: Sequence[str] = ()


def advise(wait: ReportedWait, task: TaskSummary, now: float, store_option: str) -> Advice:
    """`store_option` is what a command needs at its end to reach the same store."""
    name = brief(repr(wait.name), 200)
    at = "" if wait.at is None else when(wait.at, now)
    limit = at and f" It times out at {at}."
    worker = f"worker that has version {task.version} of {task.name}"
    find_worker = [f"durabridge doctor APP{store_option}", f"durabridge worker APP{store_option}"]
    cancel = f"durabridge tasks cancel {task.id}{store_option}"
    match wait.kind:
        case "operator":
            return _for_operator(wait.name, task, store_option, cancel)
        case "question" | "sign-in" | "approval":
            what = {"question": "answer", "sign-in": "sign in and answer", "approval": "approve or deny"}[wait.kind]
            who = brief(" or ".join(wait.who), 200)
            body = '{"approved": true}' if wait.kind == "approval" else '{"value": ...}'
            return Advice(
                f"{who} to {what} {name}: {brief(wait.text or '', 200)!r}.{limit}",
                [f"POST /tasks/{task.id}/questions/{quote(wait.name or '', safe='')} {body}  # as {who}", cancel],
            )
        case "signal":
            send = f"await app.send({task.id!r}, {wait.name!r}, value)  # in the app's code"
            return Advice(f"The signal {name}.{limit}", [send, cancel])
        case "limit":
            return Advice(f"A permit from the limit {name}. It stands in line, and holds no worker.", [cancel])
        case "turn":
            return Advice(f"Its turn. {wait.text}", [cancel])
        case "child" if wait.text is None:
            return Advice(f"The child {name}, {wait.child}, which a worker has yet to create.", find_worker)
        case "child":
            show = f"durabridge tasks show {wait.child}{store_option}"
            return Advice(f"The child {name}, {wait.child}, which is {wait.text}.", [show])
        case "timer":
            return Advice(f"The timer {name}, which ends at {at}.")
        case "retry":
            return Advice(f"A retry of {name}, at {at}. The last try: {brief(wait.text or '', 200)}")
        case "poll":
            return Advice(f"The poll {name}, which has found nothing yet and looks again at {at}.")
        case "budget":
            return Advice(f"Room in a budget, since {at}. Other steps have reserved it, or another task asks for more.")
        case "run":
            crashes = f" Its workers have died {counted(task.crashes, 'time')} in a row." if task.crashes else ""
            return Advice(
                f"The worker that is running it, under a lease until {at} that it renews while it lives.{crashes}",
                [f"durabridge tasks watch {task.id}{store_option}"],
            )
        case "takeover":
            return Advice(f"A {worker}, to take over. The last one's lease ran out at {at}.", find_worker)
        case "worker":
            return Advice(f"A {worker}. It has been due since {at}.", find_worker)


def _for_operator(action: str | None, task: TaskSummary, store_option: str, cancel: str) -> Advice:
    def resolve(options: str, condition: str) -> str:
        named = "" if action is None or options == "--resume" else f" --action {shlex.quote(action)}"
        return f"durabridge tasks resolve {task.id}{named} {options}{store_option}  # {condition}"

    if action is None:
        resume = resolve("--resume", "once the problem below is put right")
        return Advice("An operator. It is blocked.", [resume] if task.ending_as else [resume, cancel])
    name = brief(repr(action), 200)
    if action.startswith("undo:"):
        remedies = [resolve("--resume", "to try again"), resolve("--done", "if you undid it by hand")]
        return Advice(f"An operator, since {name} failed.", remedies)
    return Advice(
        f"An operator, to find out whether the action {name} took effect.",
        [
            resolve("--done --result JSON", "if it did"),
            resolve("--failed REASON", "if it did not, and no longer can"),
            resolve("--resume", "to ask its reconcile again, or if the code was restored"),
        ],
    )
