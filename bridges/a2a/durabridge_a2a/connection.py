"""Reaching another agent with the SDK's client: its card, and credentials that stay with its origin."""

import inspect
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Final, TypeAlias

import httpx
from a2a import types as a2a
from a2a.client import A2ACardResolver, Client, ClientConfig, ClientFactory
from a2a.client.errors import AgentCardResolutionError
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, TransportProtocol

from durabridge.contract import SetupError
from durabridge.telemetry import traceparent

Headers: TypeAlias = Mapping[str, str] | Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]
Verifier: TypeAlias = Callable[[a2a.AgentCard], None]

BINDINGS: Final[list[str]] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]
REQUEST_SECONDS: Final = 60


@dataclass(frozen=True, slots=True)
class Connection:
    card: a2a.AgentCard
    client: Client
    http: httpx.AsyncClient


@dataclass(frozen=True, slots=True)
class Endpoint:
    """`url` is the agent's or its card's. `headers`, or a function that gives fresh ones, go to that origin alone."""

    url: str
    headers: Headers = field(default_factory=dict, repr=False)
    verify: Verifier | None = None

    def __post_init__(self) -> None:
        try:
            url = httpx.URL(self.url)
        except httpx.InvalidURL:
            url = httpx.URL()
        if url.scheme not in ("http", "https") or not url.host:
            raise SetupError("An agent's URL must look like https://agents.example/a2a.")
        if url.userinfo or url.query:
            raise SetupError("An agent's URL is logged and stored, so it takes no password or query. Use a header.")
        if not callable(self.headers):
            _checked(self.headers)

    @asynccontextmanager
    async def connect(self, card: a2a.AgentCard | None = None, *, streaming: bool = False) -> AsyncIterator[Connection]:
        """Fetches the card unless it is given. A send returns at once, unless it is `streaming`."""
        timeout = httpx.Timeout(REQUEST_SECONDS, connect=10, read=None if streaming else REQUEST_SECONDS)
        async with httpx.AsyncClient(timeout=timeout, verify=_tls(), event_hooks={"request": [self._sign]}) as http:
            card = card or await self._find_card(http)
            config = ClientConfig(streaming, True, http, supported_protocol_bindings=BINDINGS)
            if not any(it.protocol_binding in BINDINGS for it in card.supported_interfaces):
                raise AgentCardResolutionError(f"The card at {self.url} offers neither JSON-RPC nor HTTP+JSON.", 200)
            yield Connection(card, ClientFactory(config).create(card), http)

    def shares_origin(self, url: str | httpx.URL) -> bool:
        ours, theirs = httpx.URL(self.url), httpx.URL(url)
        return (ours.scheme, ours.host, ours.port) == (theirs.scheme, theirs.host, theirs.port)

    async def _sign(self, request: httpx.Request) -> None:
        """A card can name any host, and that host must not get our credentials."""
        if self.shares_origin(request.url):
            if parent := traceparent():
                request.headers["traceparent"] = parent
            try:
                given = self.headers() if callable(self.headers) else self.headers
                request.headers.update(_checked(await given if inspect.isawaitable(given) else given))
            except Exception as error:  # as an error that proves that nothing was sent
                raise httpx.ConnectError(f"There are no credentials to send: {type(error).__name__}") from error

    async def _find_card(self, http: httpx.AsyncClient) -> a2a.AgentCard:
        """Below the URL. Failing that at the site's root, if that card is of the agent at this URL."""

        async def fetch(url: str) -> a2a.AgentCard:
            resolver = A2ACardResolver(http, url, "" if url.endswith(".json") else AGENT_CARD_WELL_KNOWN_PATH)
            return await resolver.get_agent_card(None, {"timeout": REQUEST_SECONDS}, self.verify)

        url = httpx.URL(self.url)
        try:
            return await fetch(self.url)
        except AgentCardResolutionError as error:
            if error.status_code not in (404, 405) or not url.path.strip("/"):
                raise
            card = await fetch(str(url.join("/")))
            if not any(httpx.URL(it.url).path.strip("/") == url.path.strip("/") for it in card.supported_interfaces):
                raise
            return card


def http_status(error: BaseException | None) -> int:
    """Of the HTTP library's error, which is the cause of the SDK's. 0 if there is none."""
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0


def is_unsent(error: BaseException | None) -> bool:
    """Whether the HTTP library's error proves that the agent did not act on the request."""
    return isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.PoolTimeout) or http_status(error) == 429


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    """Before the HTTP library, whose error would quote the value."""
    for name, value in headers.items():
        if not (value.isascii() and value.strip().isprintable()):
            raise SetupError(f"The header {name} must be one line of ASCII.")
    return {name: value.strip() for name, value in headers.items()}


@cache
def _tls() -> ssl.SSLContext:
    """Loading the certificates takes longer than a request."""
    return httpx.create_ssl_context()
