"""`ctx.log`: a logger that does not say again, in a replay, what the task has said before."""

import logging
from collections.abc import MutableMapping
from typing import Any

from durabridge.engine.runs.attempts import current_attempt
from durabridge.engine.runs.run import Run
from durabridge.logs import add_task_id, keep_text_inert

_logger = logging.getLogger("durabridge.task")
_logger.addFilter(keep_text_inert)
_logger.addFilter(add_task_id)


class TaskLog(logging.LoggerAdapter[logging.Logger]):
    def __init__(self, run: Run) -> None:
        super().__init__(_logger)
        self._run = run

    def isEnabledFor(self, level: int) -> bool:
        if current_attempt.get():
            return super().isEnabledFor(level)
        # Once the run is over, the function is only being unwound, and will come this way again.
        is_repeat = self._run.function.is_gone or not self._run.recorder.replay.is_over
        return not is_repeat and super().isEnabledFor(level)

    def process(self, msg: Any, kwargs: MutableMapping[str, Any]) -> tuple[Any, MutableMapping[str, Any]]:
        """An adapter would otherwise drop the caller's `extra`."""
        return msg, kwargs
