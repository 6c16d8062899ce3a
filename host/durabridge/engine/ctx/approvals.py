"""An action's approval: a question, bound to the action and its arguments, that only the right people decide."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, replace
from functools import partial
from typing import Any, Final

from durabridge.contract import DECISION, ApprovalRequest, Question, TaskKey
from durabridge.engine.ctx.calls import Calls
from durabridge.engine.ctx.retries import Retry
from durabridge.engine.ctx.steps import Chore
from durabridge.engine.ctx.waits import Asking
from durabridge.engine.errors import Denied, headline
from durabridge.engine.failures import rebuild
from durabridge.engine.runs.leftovers import OpenCall
from durabridge.engine.task.records import CallRecord, own_name, shown_name
from durabridge.engine.values import codec_for, printable
from durabridge.engine.values.digests import digest
from durabridge.logs import logger

NOTIFY_RETRY: Final = Retry(attempts=20)
# Stored approvals have the digest of exactly these, so a new field of `Question` must stay out of it.
_DIGESTED: Final = ("id", "prompt", "schema", "expires_at", "approval", "approvers", "message", "auth")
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


class Consent(Asking):
    """The asking of one approval. `subject` is the digest of its action, and `binding` all that the action holds."""

    def __init__(self, calls: Calls, action: str, approval: Approval, subject: str = "", binding: str = "") -> None:
        run = calls.run
        approvers = tuple(sorted(set(approval.approvers or ()) - {run.ledger.header.task.owner.actor_id}))
        if approval.approvers and not approvers:
            raise ValueError(f"The only approver of {action!r} is the task's owner, who may not approve it.")
        request = ApprovalRequest(
            _legible(printable(approval.tool or action)),
            _legible(codec_for(dict[str, Any]).publish(approval.details or {}, run.resources.settings)),
        )
        prompt = _legible(printable(approval.prompt))
        question = Question(action, prompt, DECISION, approval=request, approvers=approvers)
        super().__init__(run, own_name("approval", action), question, codec_for(Any), approval.timeout)
        bound = {name: getattr(question, name) for name in _DIGESTED}
        self._blank = CallRecord(kind="action", digest=digest((subject, bound)), binding=binding)
        self._guards_action = bool(subject)
        self._notifying = None
        if approval.notify:
            notice = Notice(run.ledger.key, action, prompt, request.details, approvers)
            self._notifying = _Notifying(
                calls, own_name("notify", action), partial(approval.notify, notice), NOTIFY_RETRY
            )

    async def obtain(self) -> None:
        """Returns if it is approved, and raises `Denied` if not."""
        await self.begin(self._blank)
        notifying = self._notifying
        if notifying and not (self.has_outcome or self.record.is_cancelled or self.mail in self.run.ledger.mail):
            await notifying.begin()
        answer = await self.answer()
        if answer is None:
            raise Denied
        if answer.declined or answer.value["approved"] is not True:
            raise Denied(answer.by, printable((answer.value or {}).get("reason", "")))

    def give_up(self) -> None:
        super().give_up()
        self._stop_notifying()

    def _as_open_call(self) -> OpenCall:
        kind = "approval of an action" if self._guards_action else "approval"
        return replace(super()._as_open_call(), name=self._question.id, kind=kind)

    def _read(self, mail: bytes) -> dict[str, Any]:
        return {}

    def _end(self) -> None:
        super()._end()
        self._stop_notifying()

    def _stop_notifying(self) -> None:
        if self._notifying and self._notifying.is_awaited:
            self._notifying.is_awaited = False
            self._notifying.give_up()


class _Notifying(Chore):
    """Runs beside the wait, so that a notifier that is down holds up no decision."""

    async def begin(self) -> None:
        await self.look_up()
        self.is_awaited = not self.has_outcome
        if self.is_awaited:
            self.carry_on()

    async def _try(self, fn: partial[Any], name: str = "") -> None:
        await self.run.draft.flush()  # so that nobody is told of what cannot be decided yet
        await super()._try(fn)
        if self.has_outcome and self.record.failure:
            error = headline(rebuild(shown_name(self.name), self.record.failure))
            key = self.run.ledger.key
            logger.error("Task %s could not send the notice of its approval, which stays open. %s", key, error)


def _legible(value: Any) -> Any:
    """Spells out the invisible characters with which a requester's text could show 9100 as 0019, in any client."""
    if isinstance(value, dict):
        return {_legible(key): _legible(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_legible, value))
    return _DIRECTION.sub(lambda it: f"\\u{ord(it[0]):04x}", value) if isinstance(value, str) else value
