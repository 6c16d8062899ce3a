"""Which failures of a model call are worth another try, and what a client is told of the rest.

The providers' SDKs share no exception classes, but they agree on where the HTTP status goes. A provider's own text
can quote a prompt or a key, so the client gets a sentence of ours, and the text stays in `durabridge tasks show`.
"""

import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Final

from durabridge import Retry, TaskError
from durabridge.adapting import Fault

_REASON: Final = "durabridge_reason"
"""The attribute of an error that holds the client's sentence.

An attribute is recorded with the error. Unlike wrapping, it leaves the class as it is, for the framework to catch.
"""

_ACTED: Final = "durabridge_acted"
_CULPRIT: Final = "durabridge_culprit"

_LOST_CONNECTION: Final = {"ConnectionError", "TimeoutError", "TransportError", "APIConnectionError", "ClientOSError"}
_UNEXPLAINED: Final = "The model call failed. The agent's operator can see why with `durabridge tasks show`."
_PASSING: Final = {408, 409, 425, 429}
_REFUSALS: Final = {
    401: "The model's provider did not accept this agent's credentials",
    402: "This agent's account with the model's provider is out of credit",
    403: "The model's provider did not accept this agent's credentials",
    404: "The model's provider does not know the model",
    413: "The conversation is too large for the model",
    429: "The model's provider is limiting this agent's requests. Try again later",
}


def is_passing(error: Exception) -> bool:
    status = _status(error)
    if status is None:
        return _has_lost_connection(error)
    return status in _PASSING or status >= 500


RETRY: Final = Retry(attempts=8, delay=2, max_delay=60, on=is_passing)


def explain(error: Exception) -> None:
    """Note on a model call's error what the client is told, should it end the task."""
    status = _status(error)
    if status is None:
        is_lost = _has_lost_connection(error)
        reason = "The model's provider could not be reached. Try again later." if is_lost else _UNEXPLAINED
    elif status >= 500:
        reason = f"The model's provider is unavailable. Try again later (HTTP {status})."
    else:
        refusal = _REFUSALS.get(status, "The model's provider refused the request")
        reason = f"{refusal} (HTTP {status})."
    _note(error, _REASON, reason)


def _note(error: Exception, attribute: str, value: object) -> None:
    with suppress(AttributeError):  # the error has slots, or is frozen
        setattr(error, attribute, value)


@contextmanager
def noting_actions(acted: list[str]) -> Iterator[None]:
    """Notes on an error which actions its step had begun. A replay needs that, and only the error is recorded."""
    try:
        yield
    except Exception as error:
        if acted:
            _note(error, _ACTED, list(acted))
        raise


def actions_before(error: BaseException) -> list[str]:
    return getattr(error, _ACTED, [])


@contextmanager
def blamed_on(sentence: str) -> Iterator[None]:
    """Notes on an error the sentence that the client reads if the framework does not handle it. The innermost wins."""
    try:
        yield
    except Exception as error:
        if not fault_behind(error):
            _note(error, _CULPRIT, sentence)
        raise


def fault_behind(error: Exception) -> Fault | None:
    return next((Fault(getattr(it, _CULPRIT)) for it in _causes(error) if hasattr(it, _CULPRIT)), None)


def unreachable(server: str | None) -> str:
    """The client's sentence for an MCP server that is down.

    It uses only a name that looks like a label. One that the framework made up holds a private address or command.
    """
    is_a_label = server and re.fullmatch(r"[\w -]+", server)
    which = f"its MCP server {server!r}" if is_a_label else "one of its MCP servers"
    return f"The agent could not reach {which}. Try again later."


def may_come_back(error: Exception) -> bool:
    """Whether to try an MCP server again. Its clients hide why they failed, so only plain mistakes are ruled out."""
    is_bad_command = any(isinstance(it, FileNotFoundError | PermissionError) for it in _causes(error))
    return not is_bad_command and (_status(error) is None or is_passing(error))


def public_error(error: Exception) -> TaskError | None:
    """What the client may read of the error that ended a turn, however the framework has wrapped it."""
    for cause in _causes(error):
        if isinstance(cause, TaskError):
            return cause
        if reason := getattr(cause, _REASON, None):
            return TaskError(reason)
    return None


def _status(error: Exception) -> int | None:
    for cause in _causes(error):
        for holder in (cause, getattr(cause, "response", None)):
            for name in ("status_code", "code", "status"):
                status = getattr(holder, name, None)
                if isinstance(status, int) and 400 <= status < 600:
                    return status
    return None


def _has_lost_connection(error: Exception) -> bool:
    return any(kind.__name__ in _LOST_CONNECTION for cause in _causes(error) for kind in type(cause).__mro__)


def _causes(error: BaseException | None, depth: int = 8) -> Iterator[BaseException]:
    if error is None or not depth:
        return
    yield error
    members = error.exceptions if isinstance(error, BaseExceptionGroup) else ()
    for cause in (*members, error.__cause__):
        yield from _causes(cause, depth - 1)
