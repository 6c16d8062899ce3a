"""The one place where errors become A2A errors. The SDK would send any exception's text to the client."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from a2a.utils.errors import (
    A2AError,
    InternalError,
    InvalidParamsError,
    PushNotificationNotSupportedError,
    TaskNotFoundError,
    UnsupportedOperationError,
)
from google.protobuf.json_format import ParseError
from google.protobuf.message import DecodeError

from durabridge.contract import (
    CursorOutOfRange,
    NotFound,
    Refused,
    RequestError,
    TooMany,
    Unavailable,
    Unsupported,
    WrongState,
)
from durabridge.logs import keep_text_inert, logger
from durabridge.server import Refusal
from durabridge_a2a.server.caller import Caller


@contextmanager
def a2a_errors(caller: Caller, wrong_state: type[A2AError] = UnsupportedOperationError) -> Iterator[None]:
    caller.was_read = True
    try:
        yield
    except A2AError:
        raise
    except NotFound as error:
        raise TaskNotFoundError(str(error)) from None
    except Unsupported as error:
        raise PushNotificationNotSupportedError(str(error)) from None
    except WrongState as error:
        raise wrong_state(str(error)) from None
    except Refused as error:
        caller.refusal = Refusal.of(error)
        raise InvalidParamsError(str(error)) from None
    except (Unavailable, TooMany, CursorOutOfRange) as error:
        if not isinstance(error, CursorOutOfRange):
            caller.refusal = Refusal.of(error)
        raise InternalError(
            str(error), data={"retryable": "true", "retryAfterSeconds": str(error.retry_seconds or 0)}
        ) from error
    except RequestError as error:
        raise InvalidParamsError(str(error)) from None
    except Exception:
        logger.exception("An A2A request failed.")
        raise InternalError from None


@contextmanager
def reading(caller: Caller) -> Iterator[None]:
    """Around the SDK's conversions, which take a request that they cannot read for a fault of the server."""
    try:
        yield
    except (ValueError, LookupError, TypeError, OverflowError, ParseError, DecodeError) as error:
        if caller.was_read:
            raise
        reason = str(error).encode(errors="replace").decode()
        raise InvalidParamsError(f"The request cannot be read: {reason[:300]}") from None


def keep_requests_out_of_the_log() -> None:
    """The SDK logs a traceback for a client's malformed request, and then a warning. Both quote the request."""
    for name in ("a2a.server.routes.jsonrpc_dispatcher", "a2a.compat.v0_3.jsonrpc_adapter", "a2a.utils.error_handlers"):
        logging.getLogger(name).addFilter(_is_not_a_clients_mistake)
        logging.getLogger(name).addFilter(_is_not_about_a_limit)
        logging.getLogger(name).addFilter(keep_text_inert)
    for name in ("a2a.utils.version_validator", "a2a.utils.proto_utils"):  # the latter, of a card with no public skill
        logging.getLogger(name).addFilter(_is_not_a_clients_mistake)


def _is_not_a_clients_mistake(record: logging.LogRecord) -> bool:
    """The client has been told. At `debug`, the log is too."""
    if record.levelno == logging.WARNING:
        return logging.getLogger(record.name).isEnabledFor(logging.DEBUG)
    return not str(record.msg).startswith(("Failed to validate base", "Failed to parse request"))


def _is_not_about_a_limit(record: logging.LogRecord) -> bool:
    """Those refusals come in floods, and are no error of the server's. The SDK logs while it handles the exception."""
    error = sys.exception()
    return not (error and isinstance(error.__cause__, TooMany))
