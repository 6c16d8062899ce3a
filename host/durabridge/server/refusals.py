"""A request that was not carried out, as HTTP says it. The status and headers are the same on every bridge."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Final

from starlette.responses import JSONResponse

from durabridge.contract import (
    CursorOutOfRange,
    FieldProblem,
    InvalidInput,
    NotFound,
    Refused,
    RequestError,
    TooMany,
    Unavailable,
    WrongState,
)


class TooLarge(InvalidInput):
    """The request's body is over its limit."""


class TooSlow(RequestError):
    """The request's body did not arrive in time."""


_STATUSES: Final = {
    Refused: 403,
    NotFound: 404,
    TooSlow: 408,
    WrongState: 409,
    CursorOutOfRange: 409,
    TooLarge: 413,
    TooMany: 429,
    Unavailable: 503,
}


@dataclass(frozen=True, slots=True)
class Refusal:
    status: int
    reason: str
    headers: Mapping[str, str] = field(default_factory=dict)
    problems: tuple[FieldProblem, ...] = ()

    @classmethod
    def of(cls, error: RequestError) -> "Refusal":
        status = next((status for kind, status in _STATUSES.items() if isinstance(error, kind)), 400)
        headers = {"Retry-After": str(error.retry_seconds)} if error.retry_seconds else {}
        if isinstance(error, TooSlow):
            headers["Connection"] = "close"
        return cls(status, str(error), headers, error.problems if isinstance(error, InvalidInput) else ())

    def response(self, body: object = None) -> JSONResponse:
        """`body` is the error in a protocol's own shape."""
        if body is None:
            problems = {"problems": [asdict(it) for it in self.problems]} if self.problems else {}
            body = {"error": self.reason, **problems}
        return JSONResponse(body, self.status, self.headers)
