"""Exceptions that a task's function raises or catches."""

import asyncio
import traceback


class TaskError(Exception):
    """Fails the task with a message that the client reads. The text of any other exception stays private."""


class Fault(TaskError):
    """An unexpected error, its `__cause__`, with a text for the client. The operator is told as of any other."""


class Rejected(TaskError):
    """Ends the task as `rejected`: it looked at the work and declined it."""


class OverLimit(TaskError):
    """The task passed one of the limits in `Settings`."""


class OverBudget(TaskError):
    """A step was refused, since a budget has too little left in these `units`. A tenant's budget is `per` a period."""

    def __init__(self, message: str, units: tuple[str, ...] = (), per: str | None = None) -> None:
        super().__init__(message)
        self.units = units
        self.per = per


class Declined(TaskError):
    """The client declined to answer a question."""


class Expired(TaskError, TimeoutError):
    """No answer or signal came within the `timeout` of an `ask` or a `receive`."""


class Denied(TaskError):
    """An action was not approved: `by` that actor and for that `reason`, or because the approval `expired`."""

    def __init__(self, by: str | None = None, reason: str = "") -> None:
        super().__init__(by, reason)
        self.by = by
        self.reason = reason
        self.expired = by is None

    def __str__(self) -> str:
        if self.expired:
            return "The approval expired before anyone decided."
        return f"Denied by {self.by}" + (f": {self.reason}" if self.reason else ".")


class ActionFailed(Exception):
    """Says that an action certainly had no effect. Like `TaskError`, except that its text stays private."""


class StepFailed(Exception):
    """A step's last attempt failed. The error is also an instance of the class that the step raised."""

    _headline: str | None = None

    def __init__(self, step: str, error_type: str, message: str) -> None:
        super().__init__(step, error_type, message)
        self.step = step
        self.error_type = error_type
        self.message = message

    def __str__(self) -> str:
        return f"Step {self.step!r} failed with {self.error_type}: {self.message}"


class StepError(StepFailed, TaskError):
    """A step raised `TaskError`, whose text stays public."""

    def __str__(self) -> str:
        return self.message


class StepRejected(StepError, Rejected):
    """A step raised `Rejected`."""


class Unwinding(asyncio.CancelledError):
    """Raised by every `ctx` call once the run is over. `except Exception` does not catch it."""


def headline(error: BaseException) -> str:
    """What was raised and where, for the log. An exception's text may quote a payload, so it is left out."""
    if isinstance(error, StepFailed):
        if error._headline:
            return error._headline
        where = f": {headline(error.__cause__)}" if error.__cause__ else f" with {error.error_type}"
        return f"Step {error.step!r} failed{where}"
    return type(error).__name__ + place_of(error)


def place_of(error: BaseException) -> str:
    """Where it was raised, as " at file:line, in function". Empty if it never was."""
    frames = list(traceback.walk_tb(error.__traceback__))
    return "".join(f" at {it.f_code.co_filename}:{line}, in {it.f_code.co_name}" for it, line in frames[-1:])
