"""Turns errors into JSON-RPC errors, both those that handlers raise and refusals that come before any handler."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST
from starlette.responses import Response
from starlette.types import Scope

from durabridge.contract import RequestError, TooMany
from durabridge.logs import logger
from durabridge.server import Refusal


@contextmanager
def as_mcp_errors() -> Iterator[None]:
    try:
        yield
    except MCPError:
        raise
    except RequestError as error:
        if error.retry_seconds:
            data = _retry_after(error.retry_seconds) | ({"refused": True} if isinstance(error, TooMany) else {})
            raise MCPError(code=INTERNAL_ERROR, message=str(error), data=data) from None
        raise MCPError(code=INVALID_PARAMS, message=str(error)) from None
    except Exception:
        logger.exception("An MCP request failed.")
        raise MCPError(code=INTERNAL_ERROR, message="Internal error") from None


def error_body(scope: Scope, refusal: Refusal) -> dict[str, Any]:
    error: dict[str, Any] = {"code": INVALID_REQUEST, "message": refusal.reason}
    if refusal.status in (429, 503):
        error |= {"code": INTERNAL_ERROR, "data": _retry_after(int(refusal.headers.get("Retry-After", 1)))}
    elif refusal.status >= 500:
        error["code"] = INTERNAL_ERROR
    return _reply(error)


def refuse(scope: Scope, refusal: Refusal) -> Response:
    return refusal.response(error_body(scope, refusal))


def bad_request(code: int, reason: str) -> Response:
    """A 400 with a particular JSON-RPC error code."""
    return Refusal(400, reason).response(_reply({"code": code, "message": reason}))


def _reply(error: dict[str, Any]) -> dict[str, Any]:
    return {"jsonrpc": "2.0", "id": None, "error": error}


def _retry_after(seconds: int) -> dict[str, Any]:
    return {"retryable": True, "retryAfterSeconds": seconds}
