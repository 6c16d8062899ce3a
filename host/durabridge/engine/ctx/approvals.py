"""An action's approval: a question, bound to the action and its arguments, that only the right people decide."""

import asyncio
import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Final

from durabridge.contract import DECISION, ApprovalRequest, Question, TaskKey
from durabridge.engine.ctx import waits
from durabridge.engine.ctx.steps import Retry, Step, discarding
from durabridge.engine.digests import digest
from durabridge.engine.errors import Denied, StepFailed, headline
from durabridge.engine.lifecycle import answer_name
from durabridge.engine.records import Call
from durabridge.engine.runs.run import Run
from durabridge.engine.values import codec_for, printable
from durabridge.logs import logger

NOTIFY_RETRY: Final = Retry(attempts=20)
_DIRECTION: Final = re.compile("[\u061c\u200e\u200f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True, slots=True)
class Notice:
    """What `notify` is called with: enough to tell someone, and to address their decision."""

    key: TaskKey
    id: str
    prompt: str
    details: dict[str, Any]
    approvers: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class Approval:
    """Whoever decides sees `prompt`, `details` and `tool` (by default the action's name), and nothing else.

    That is the task's owner, unless `approvers` names other actors of the tenant. Then the owner never
    decides, even if named. `notify(notice)` runs as a step once the approval can be decided.
    """

    prompt: str
    details: Mapping[str, Any] | None = None
    _: KW_ONLY
    approvers: Iterable[str] | None = None
    timeout: float | None = None
    notify: Callable[[Notice], Any] | None = None
    tool: str | None = None

    def __post_init__(self) -> None:
        if self.approvers is not None:
            approvers = () if isinstance(self.approvers, str) else tuple(self.approvers)
            if not approvers or not all(isinstance(actor, str) and actor for actor in approvers):
                raise ValueError(f"approvers must be a list of one or more actor ids, not {self.approvers!r}.")
            object.__setattr__(self, "approvers", approvers)


def record_name(action: str) -> str:
    return f"approval:{action}"


async def obtain(run: Run, action: str, action_digest: str, approval: Approval) -> None:
    """Returns if the action is approved, and raises `Denied` if not."""
    approvers = tuple(sorted(set(approval.approvers or ()) - {run.ledger.header.task.owner.actor_id}))
    if approval.approvers and not approvers:
        raise ValueError(f"The only approver of {action!r} is the task's owner, who may not approve it.")
    request = ApprovalRequest(
        _legible(printable(approval.tool or action)),
        _legible(codec_for(dict[str, Any]).publish(approval.details or {}, run.resources.settings)),
    )
    question = Question(action, _legible(printable(approval.prompt)), DECISION, approval=request, approvers=approvers)
    name = record_name(action)
    blank = Call(kind="action", digest=digest((action_digest, question)))
    call = await waits.begin(run, name, blank)
    notifying = None
    if approval.notify and not call.turn and answer_name(action) not in run.ledger.mail:
        if not waits.shown(run, question):  # now, so that nobody is told of what cannot be decided yet
            expires_at = None if approval.timeout is None else run.resources.now() + approval.timeout
            await run.work(_show(run, replace(question, expires_at=expires_at)))
        notice = Notice(run.ledger.key, action, question.prompt, request.details, approvers)
        notifying = asyncio.create_task(_notify(run, approval.notify, notice))
    try:
        answer = await waits.put(run, name, call, question, approval.timeout)
    finally:
        if notifying:
            notifying.cancel()
    if answer is None or answer.declined or answer.value["approved"] is not True:
        raise Denied(answer.by, printable((answer.value or {}).get("reason", ""))) if answer else Denied()


def _legible(value: Any) -> Any:
    """Spells out the invisible characters with which a requester's text could show 9100 as 0019, in any client."""
    if isinstance(value, dict):
        return {_legible(key): _legible(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_legible, value))
    return _DIRECTION.sub(lambda it: f"\\u{ord(it[0]):04x}", value) if isinstance(value, str) else value


async def _show(run: Run, question: Question) -> None:
    run.draft.open(question)
    await run.draft.flush()


async def _notify(run: Run, notify: Callable[[Notice], Any], notice: Notice) -> None:
    """Beside the wait, so that a notifier that is down holds up no decision."""
    name = f"notify:{notice.id}"
    fn = discarding(run, partial(run.function_for(name, notify), notice))
    try:
        await Step(run, name, fn, codec_for(None), NOTIFY_RETRY).result()
    except StepFailed as error:
        logger.error(
            "Task %s could not send the notice of its approval, which stays open. %s", run.ledger.key, headline(error)
        )
