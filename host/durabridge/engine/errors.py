"""Exceptions that a task's function raises or catches."""

import asyncio


class TaskError(Exception):
    """Fails the task with a message that the client reads. The text of any other exception stays private."""


class Rejected(TaskError):
    """Ends the task as `rejected`: it looked at the work and declined it."""


class Declined(TaskError):
    """The client declined to answer a question."""


class Expired(TaskError, TimeoutError):
    """No answer or signal came within the `timeout` of an `ask` or a `receive`."""


class StepFailed(Exception):
    """A step's last attempt failed. A replay raises it again, so it holds the cause as text."""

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
