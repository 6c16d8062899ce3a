"""The errors of drivers and of calls. Records hold these classes' names, so they must not change.

A driver chooses its error by what the failure proves: that the request did not arrive, that it was refused, or nothing
at all.
"""

from typing import Any, Final

from durabridge import ActionFailed


class Unreachable(ActionFailed):
    """The request certainly did not arrive, and may later."""

    def __init__(self, message: str, retry_after: str | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after  # recorded with the failure, unlike the response that it came in


class Refusal(ActionFailed):
    """The other side will not take this request. Clients may read the text, so it names no address.

    The `detail` may name one. It is for a person who made the request from a terminal.
    """

    def __init__(self, message: str, detail: str = "", *, wants_credentials: bool = False) -> None:
        super().__init__(message)
        self.detail = detail
        self.wants_credentials = wants_credentials


class InDoubt(Exception):
    """The request may have been carried out. Any error of another class means the same."""


class Away(InDoubt):
    """The other side went away or is overloaded, so the same request may succeed later."""

    def __init__(self, message: str, retry_after: str | None = None) -> None:
        super().__init__(message)
        self.retry_after = retry_after


REQUEST_ERRORS: Final = (Unreachable, Refusal, InDoubt)
"""The three ways in which one request can fail."""


class Lost(LookupError):
    """The other side no longer has the work. It is not started again."""


class RemoteFailed(Exception):
    """The work could not be started or followed, or it ended badly with the report `result`. The text is private."""

    def __init__(self, message: str, result: Any = None) -> None:
        super().__init__(message)
        self.result = result


class Refused(RemoteFailed):
    """The other side would not start the work."""
