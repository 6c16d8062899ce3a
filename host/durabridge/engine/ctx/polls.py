"""`ctx.poll`: a step that looks again and again until it finds something, in one record however long that takes."""

from typing import Any

from durabridge.engine.ctx.calls import Calls
from durabridge.engine.ctx.retries import Retry, RetryAfter
from durabridge.engine.ctx.steps import Step, Update, Work
from durabridge.engine.failures import failure_of
from durabridge.engine.task.records import CallRecord
from durabridge.retry_after import asked_pause


class Poll(Step):
    """`pace` gives the pauses, and says which errors count as finding nothing. `patience` is for all the looks."""

    kind = "poll"
    only_looks = True

    def __init__(self, calls: Calls, name: str, work: Work, pace: Retry, patience: float | None) -> None:
        super().__init__(calls, name, work)
        self._pace = pace
        self._patience = patience

    async def recall(self, blank: CallRecord) -> CallRecord | None:
        deadline = None if self._patience is None else self.run.resources.now() + self._patience
        return await super().recall(blank.model_copy(update={"deadline": deadline}))

    def _after_value(self, value: Any) -> Update:
        return self._nothing_yet(self._usual_pause()) if value is None else super()._after_value(value)

    def _after_error(self, error: BaseException) -> Update:
        update: Update = {"failure": failure_of(error)}
        if isinstance(error, RetryAfter):
            return update | self._nothing_yet(error.retry_after)
        if self._pace.covers(error):
            return update | self._nothing_yet(max(self._usual_pause(), asked_pause(error, self.run.resources.now())))
        return update

    def _pause_asked_by(self, error: BaseException) -> float:
        """Pause nobody else for `RetryAfter`, which in a poll says only that this one thing is not ready."""
        return 0 if isinstance(error, RetryAfter) else super()._pause_asked_by(error)

    def _usual_pause(self) -> float:
        return self._pace.pause(self.record.attempts + 1)

    def _nothing_yet(self, pause: float) -> Update:
        now, deadline = self.run.resources.now(), self.record.deadline
        if deadline is None:
            return {"until": now + pause}
        return {"expired": True} if now >= deadline else {"until": min(now + pause, deadline)}
