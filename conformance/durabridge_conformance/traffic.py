"""HTTP clients that note what each check sent and got, and raw requests for what official clients hide."""

import json
from collections.abc import AsyncIterator
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass, field
from ssl import SSLContext
from typing import Any, Final

import httpx2

from durabridge_conformance.outcomes import Failed

MAX_REPLY_BYTES: Final = 16 * 2**20


@dataclass(slots=True)
class Exchange:
    request: str
    status: int | None = None
    body: bytearray = field(default_factory=bytearray)

    @property
    def reply(self) -> str:
        return "none" if self.status is None else f"{self.status} {self.body.decode(errors='replace').strip()}"


transcript: Final[ContextVar[list[Exchange]]] = ContextVar("transcript")


def open_client(caller: str, token: str | None, timeout: float, tls: SSLContext) -> httpx2.AsyncClient:
    """It follows no redirect and uses no proxy, so the token goes only where the user said."""

    async def note_request(request: httpx2.Request) -> None:
        shown = ("last-event-id", "a2a-version", "origin", "x-forwarded-for")
        headers = "".join(f", {name}: {request.headers[name]}" for name in shown if name in request.headers)
        exchange = Exchange(f"{request.method} {request.url} (as {caller}{headers}) {request.content.decode()}".strip())
        request.extensions["exchange"] = exchange
        transcript.get([]).append(exchange)

    async def note_response(response: httpx2.Response) -> None:
        exchange: Exchange = response.request.extensions["exchange"]
        exchange.status = response.status_code
        assert isinstance(response.stream, httpx2.AsyncByteStream)
        response.stream = _Tee(response.stream, exchange.body)

    return httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity", **({"Authorization": f"Bearer {token}"} if token else {})},
        timeout=timeout,
        verify=tls,
        trust_env=False,
        limits=httpx2.Limits(max_connections=None, max_keepalive_connections=0),  # so that none outlives a restart
        event_hooks={"request": [note_request], "response": [note_response]},
    )


class _Tee(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream, copy: bytearray) -> None:
        self._stream = stream
        self._copy = copy

    async def __aiter__(self) -> AsyncIterator[bytes]:
        async for chunk in self._stream:
            self._copy += chunk
            if len(self._copy) > MAX_REPLY_BYTES:
                del self._copy[2**16 :]
                raise Failed(f"a reply of at most {MAX_REPLY_BYTES:,} bytes")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


@dataclass(frozen=True, slots=True)
class Reply:
    """`document` is the JSON object in the body, or in a stream's first event that is not about progress."""

    status: int
    document: dict[str, Any]
    headers: httpx2.Headers

    @property
    def code(self) -> int | None:
        """The JSON-RPC error, or else the HTTP one."""
        match self.document:
            case {"error": {"code": int(code)}}:
                return code
        return self.status if self.status >= 400 else None

    @property
    def is_refusal(self) -> bool:
        """A server that breaks, or is busy, has not refused."""
        return self.code is not None and self.code != -32603 and self.status < 500 and self.status != 429

    @property
    def result(self) -> dict[str, Any]:
        """What a request that should have succeeded gave."""
        if self.code is not None:
            raise Failed("a successful reply", f"the error {self.code}")
        result = self.document.get("result") if "jsonrpc" in self.document else self.document
        if not (self.status < 300 and result and isinstance(result, dict)):
            raise Failed("a successful reply", "something that is not a result")
        return result


async def request(http: httpx2.AsyncClient, method: str, url: str, **options: Any) -> Reply:
    async with http.stream(method, url, **options) as response:
        if response.headers.get("content-type", "").startswith("text/event-stream"):
            document = {}
            async for event in httpx2.EventSource(response):
                document = _parse(event.data)
                if document and document.get("method") not in ("notifications/progress", "notifications/message"):
                    break
        else:
            document = _parse(await response.aread())
        return Reply(response.status_code, document, response.headers)


def _parse(text: str | bytes) -> dict[str, Any]:
    with suppress(ValueError, RecursionError):
        if isinstance(document := json.loads(text), dict):
            return document
    return {}


def root_cause(error: BaseException) -> BaseException:
    """The official clients wrap what goes wrong inside them."""
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return error.__cause__ if isinstance(error.__cause__, Failed | httpx2.TransportError) else error
