"""The one place where errors become A2A errors. The SDK would send any exception's text to the client."""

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
from durabridge.logs import logger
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
