"""The errors of A2A 0.3 over REST.

The SDK's client knows one only by a `type` in its body, but servers of 0.3 send just a status and a message. A task
that is gone would be waited for without end, and the cancel of one that has ended would count as a failure.
"""

import re
from contextlib import suppress
from typing import Any, Final, NoReturn

import httpx
from a2a.compat.v0_3.rest_transport import CompatRestTransport
from a2a.utils import errors

_REFUSED: Final = (400, 403, 409, 415, 422)


class OldRestTransport(CompatRestTransport):
    def _handle_http_error(self, e: Any) -> NoReturn:
        if error := _error_in(e.response):
            raise error from e
        super()._handle_http_error(e)


def _error_in(response: httpx.Response) -> errors.A2AError | None:
    body = None
    with suppress(ValueError, RecursionError, httpx.StreamError):
        body = response.json()
    match body:
        case {"type": str()}:
            return None
        case {"message": str(message)} | {"error": {"message": str(message)}}:  # as a server of 1.0 puts it
            return _error_for(response, message)
    return None


def _error_for(response: httpx.Response, message: str) -> errors.A2AError | None:
    status = response.status_code
    if status == 404 and re.search(r"\btask\b", message, re.IGNORECASE):  # a proxy's 404 does not say that
        return errors.TaskNotFoundError(message)
    if status == 409 and response.url.path.endswith(":cancel"):
        return errors.TaskNotCancelableError(message)
    if status == 501:
        return errors.UnsupportedOperationError(message)
    return errors.InvalidRequestError(message) if status in _REFUSED else None
