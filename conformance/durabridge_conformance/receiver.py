"""Takes a deployment's webhooks, on the one address that the user gave. Each check has an inbox at a secret path."""

import asyncio
import secrets
import socket
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass, field
from typing import Final
from urllib.parse import urlsplit

import uvicorn
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from durabridge_conformance.outcomes import CannotRun
from durabridge_conformance.traffic import MAX_REPLY_BYTES

SLOW_SECONDS: Final = 0.2


@dataclass(frozen=True, slots=True)
class Delivery:
    headers: Mapping[str, str]
    body: bytes


@dataclass(slots=True)
class Inbox:
    """While `is_down` is set, it answers 503 and counts those requests in `refused`."""

    url: str
    is_down: bool = False
    refused: int = 0
    deliveries: list[Delivery] = field(default_factory=list)
    room: int = MAX_REPLY_BYTES
    _is_first: bool = True

    async def take(self, request: Request) -> int:
        body = bytearray()
        async for piece in request.stream():
            self.room -= len(piece)
            if self.room < 0:
                return 413
            body += piece
        if self.is_down:
            self.refused += 1
            return 503
        if self._is_first:  # delayed, so that a sender that does not wait for each reply delivers out of order
            self._is_first = False
            await asyncio.sleep(SLOW_SECONDS)
        self.deliveries.append(Delivery(request.headers, bytes(body)))
        return 200


class Receiver:
    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/")
        self._inboxes: dict[str, Inbox] = {}

    def inbox(self) -> Inbox:
        name = secrets.token_hex(16)
        self._inboxes[name] = Inbox(f"{self._url}/{name}")
        return self._inboxes[name]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive)
        inbox = self._inboxes.get(scope["path"].rpartition("/")[2])
        try:
            status = await inbox.take(request) if inbox and request.method == "POST" else 404
        except ClientDisconnect:  # the sender was killed
            return
        await Response(status_code=status)(scope, receive, send)


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Leaves Ctrl-C to the runner, which must cancel the tasks that it started."""
        yield


@asynccontextmanager
async def listening(address: str, public_url: str | None) -> AsyncIterator[Receiver]:
    where = urlsplit(f"//{address}")
    family = socket.AF_INET6 if ":" in (where.hostname or "") else socket.AF_INET
    try:
        listener = socket.create_server((where.hostname, where.port), family=family)
    except OSError as error:
        raise CannotRun(f"Cannot listen on --receiver {address}: {error.strerror}.") from None
    with listener:
        host = address.rpartition(":")[0]
        port = listener.getsockname()[1]
        receiver = Receiver(public_url or f"http://{host}:{port}")
        config = uvicorn.Config(receiver, lifespan="off", log_config=None, ws="none", timeout_graceful_shutdown=1)
        server = _Server(config)
        serving = asyncio.create_task(server.serve([listener]))
        try:
            yield receiver
        finally:
            server.should_exit = True
            await serving
