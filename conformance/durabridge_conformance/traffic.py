"""HTTP clients that record each check's requests and replies, and raw requests for what the official clients hide."""

import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import Any, Final

import httpx2

from durabridge_conformance.outcomes import Failed, expect, expect_equal

MAX_REPLY_BYTES: Final = 16 * 2**20


@dataclass(slots=True)
class Exchange:
    request: str
    status: int | None = None
    body: bytearray = field(default_factory=bytearray)

    @property
    def reply(self) -> str:
        return "none" if self.status is None else f"{self.status} {self.body.decode(errors='replace').strip()}"

    @property
    def document(self) -> dict[str, Any]:
        """The JSON object in the body, or in a stream's last event."""
        return _parse(self.body) or _parse(self.body.rpartition(b"\ndata:")[2].removeprefix(b"data:"))

    def add(self, piece: bytes) -> None:
        self.body += piece
        if len(self.body) > MAX_REPLY_BYTES:
            del self.body[2**16 :]
            raise Failed(f"a reply of at most {MAX_REPLY_BYTES:,} bytes")


transcript: Final[ContextVar[list[Exchange]]] = ContextVar("transcript")


def new_transcript() -> list[Exchange]:
    """Returns the list to which the current asyncio task's exchanges are added from now on."""
    exchanges: list[Exchange] = []
    transcript.set(exchanges)
    return exchanges


def begin_exchange(method: str, url: str, caller: str, headers: Mapping[str, str], body: str) -> Exchange:
    names = ("last-event-id", "a2a-version", "origin", "x-forwarded-for")
    shown = "".join(f", {name}: {headers[name]}" for name in names if name in headers)
    exchange = Exchange(f"{method} {url} (as {caller}{shown}) {body}".strip())
    transcript.get([]).append(exchange)
    return exchange


@contextmanager
def own_exchanges() -> Iterator[list[Exchange]]:
    """Collects this block's exchanges apart from the check's concurrent ones, and then adds them to its transcript."""
    whole, own = transcript.get([]), list[Exchange]()
    before = transcript.set(own)
    try:
        yield own
    finally:
        transcript.reset(before)
        whole += own


class Caller(httpx2.AsyncClient):
    """One user's HTTP client. It follows no redirect and uses no proxy, so the token goes only where the user said."""

    def __init__(self, name: str, token: str | None, timeout: float, tls: SSLContext) -> None:
        super().__init__(
            headers={"Accept-Encoding": "identity", **({"Authorization": f"Bearer {token}"} if token else {})},
            timeout=timeout,
            verify=tls,
            trust_env=False,
            limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),  # so that none outlives a restart
            event_hooks={"request": [self._note_request], "response": [self._note_response]},
        )
        self.name = name

    async def _note_request(self, request: httpx2.Request) -> None:
        url, body = str(request.url), request.content.decode()
        request.extensions["exchange"] = begin_exchange(request.method, url, self.name, request.headers, body)

    async def _note_response(self, response: httpx2.Response) -> None:
        exchange: Exchange = response.request.extensions["exchange"]
        exchange.status = response.status_code
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Tee(response.stream, exchange)


class _Tee(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, exchange: Exchange) -> None:
        self._stream = stream
        self._exchange = exchange

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._exchange.add(chunk)
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@dataclass(frozen=True, slots=True)
class Reply:
    """`document` is the JSON object in the body, or in a stream's first event that is not about progress."""

    status: int
    document: dict[str, Any]
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def code(self) -> int | None:
        """The JSON-RPC error, or else the HTTP one."""
        match self.document:
            case {"error": {"code": int(code)}}:
                return code
        return self.status if self.status >= 400 else None

    @property
    def is_refusal(self) -> bool:
        """An internal error or an overload does not count as a refusal."""
        return self.code is not None and self.code != -32603 and self.status < 500 and self.status != 429

    @property
    def result(self) -> dict[str, Any]:
        """The result of a request that should have succeeded. Raises `Failed` if it did not."""
        if self.code is not None:
            raise Failed("a successful reply", f"the error {self.code}")
        result = self.document.get("result") if "jsonrpc" in self.document else self.document
        if not (self.status < 300 and result and isinstance(result, dict)):
            raise Failed("a successful reply", "something that is not a result")
        return result


def expect_error(reply: Reply, code: int | None) -> None:
    expect_equal(reply.code, code, "the error")


def expect_refusal(reply: Reply) -> None:
    expect(reply.is_refusal, "a refusal")


async def request(http: httpx2.AsyncClient, method: str, url: str, **options: Any) -> Reply:
    async with http.stream(method, url, **options) as response:
        return Reply(response.status_code, await anext(documents_of(response), {}), response.headers)


async def documents_of(response: httpx2.Response) -> AsyncIterator[dict[str, Any]]:
    """The JSON object in a body, or those in a stream's events that are not about progress."""
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        yield _parse(await response.aread())
        return
    async for event in httpx2.EventSource(response):
        document = _parse(event.data)
        if document and document.get("method") not in ("notifications/progress", "notifications/message"):
            yield document


def _parse(text: str | bytes | bytearray) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        document = json.loads(text)
        if isinstance(document, dict):
            return document
    return {}


def root_cause(error: BaseException) -> BaseException:
    """Unwraps an error from the exception groups and error classes of the official clients."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error.__cause__ if isinstance(error.__cause__, Failed | httpx2.TransportError) else error
