"""An HTTP refusal in the shape of the request's binding. Whoever refuses, the guard or the handler, it is this."""

from typing import Any, Final

from a2a.utils import errors
from a2a.utils.error_handlers import A2A_DOMAIN, ERROR_INFO_TYPE

from durabridge.server import Refusal

SERVER_ERROR: Final = -32000
"""JSON-RPC's code for what a protocol has no code for. The official clients then go by the HTTP status."""

# The name of each status in google.rpc.Code, and A2A's nearest error. The official clients show the reason only if
# there is one, and a 0.3 client knows no codes but A2A's own.
_KINDS: Final[dict[int, tuple[str, type[errors.A2AError] | None]]] = {
    400: ("INVALID_ARGUMENT", errors.InvalidRequestError),
    401: ("UNAUTHENTICATED", None),
    403: ("PERMISSION_DENIED", errors.InvalidParamsError),
    404: ("NOT_FOUND", errors.MethodNotFoundError),
    405: ("UNIMPLEMENTED", errors.InvalidRequestError),
    408: ("DEADLINE_EXCEEDED", None),
    413: ("INVALID_ARGUMENT", errors.InvalidRequestError),
    415: ("INVALID_ARGUMENT", errors.ContentTypeNotSupportedError),
    429: ("RESOURCE_EXHAUSTED", errors.InternalError),
    503: ("UNAVAILABLE", errors.InternalError),
}


def rest_body(refusal: Refusal) -> dict[str, Any]:
    status = status_name(refusal)
    return {"error": {"code": refusal.status, "status": status, "message": refusal.reason, "details": [info(refusal)]}}


def json_rpc_body(refusal: Refusal, id: str | int | None, *, speaks_0_3: bool) -> dict[str, Any]:
    _, error = _kind(refusal)
    code = errors.JSON_RPC_ERROR_CODE_MAP[error] if error else SERVER_ERROR
    data = _advice(refusal) if speaks_0_3 else [info(refusal)]
    return {"jsonrpc": "2.0", "id": id, "error": {"code": code, "message": refusal.reason, "data": data}}


def status_name(refusal: Refusal) -> str:
    return _kind(refusal)[0]


def info(refusal: Refusal) -> dict[str, Any]:
    """A `google.rpc.ErrorInfo`."""
    status, error = _kind(refusal)
    reason = errors.A2A_ERROR_REASONS[error] if error else status
    return {"@type": ERROR_INFO_TYPE, "reason": reason, "domain": A2A_DOMAIN, "metadata": _advice(refusal)}


def _kind(refusal: Refusal) -> tuple[str, type[errors.A2AError] | None]:
    return _KINDS.get(refusal.status, ("UNKNOWN", None))


def _advice(refusal: Refusal) -> dict[str, str]:
    seconds = refusal.headers.get("Retry-After")
    return {"retryable": "true", "retryAfterSeconds": seconds} if seconds else {}
