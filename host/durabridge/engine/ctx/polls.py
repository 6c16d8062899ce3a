"""`ctx.poll`: a step that looks again and again until it finds something, in one record however long that takes."""

from dataclasses import dataclass
from typing import Any

from durabridge.engine.ctx.steps import Retry, Step
from durabridge.engine.records import Call


@dataclass(frozen=True)
class Poll(Step):
    """`pace` gives the pauses, and says which errors count as finding nothing. `patience` is for all the looks."""

    pace: Retry = Retry()  # noqa: RUF009  # frozen
    patience: float | None = None

    def _blank(self) -> Call:
        deadline = None if self.patience is None else self.run.resources.now() + self.patience
        return super()._blank().model_copy(update={"kind": "poll", "deadline": deadline})

    def _after_value(self, value: Any, call: Call) -> dict[str, Any]:
        return self._nothing_yet(call) if value is None else super()._after_value(value, call)

    def _after_error(self, error: BaseException, call: Call) -> dict[str, Any]:
        return self._nothing_yet(call) if isinstance(error, self.pace.on) else {}

    def _nothing_yet(self, call: Call) -> dict[str, Any]:
        now = self.run.resources.now()
        until = now + self.pace.pause(call.attempts + 1)
        if call.deadline is None:
            return {"until": until}
        return {"expired": True} if now >= call.deadline else {"until": min(until, call.deadline)}
