"""Connects to another agent with the SDK's client: finds its card, and sends credentials only to its origin."""

import ssl
import uuid
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from functools import cache
from typing import Final, TypeAlias

import httpx
from a2a import types as a2a
from a2a.client import Client, ClientCallContext, ClientConfig, ClientFactory
from a2a.client.errors import AgentCardResolutionError
from a2a.utils.constants import AGENT_CARD_WELL_KNOWN_PATH, PROTOCOL_VERSION_0_3, TransportProtocol
from a2a.utils.errors import TaskNotFoundError

from durabridge.contract import SetupError
from durabridge.drivers.credentials import Headers, current
from durabridge.telemetry import traceparent
from durabridge_a2a.client.foreign_cards import UnusableCard, has_doubtful_version, read_card, usable_interfaces
from durabridge_a2a.client.old_rest import OldRestTransport

Verifier: TypeAlias = Callable[[a2a.AgentCard], None]

BINDINGS: Final[list[str]] = [TransportProtocol.JSONRPC, TransportProtocol.HTTP_JSON]
CARD_PATHS: Final = (AGENT_CARD_WELL_KNOWN_PATH, "/.well-known/agent.json")
REQUEST_SECONDS: Final = 60
BUSY: Final = (408, 429, 502, 503, 504)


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
            yield Connection(card, _client(card, http, streaming=streaming), http)

    def shares_origin(self, url: str | httpx.URL) -> bool:
        ours, theirs = httpx.URL(self.url), httpx.URL(url)
        return (ours.scheme, ours.host, ours.port) == (theirs.scheme, theirs.host, theirs.port)

    async def _sign(self, request: httpx.Request) -> None:
        """A card can name any host, and that host must not get our credentials."""
        if self.shares_origin(request.url):
            if parent := traceparent():
                request.headers["traceparent"] = parent
            try:
                request.headers.update(_checked(await current(self.headers)))
            except Exception as error:  # a ConnectError tells the caller that nothing was sent
                raise httpx.ConnectError(f"There are no credentials to send: {type(error).__name__}") from error

    async def _find_card(self, http: httpx.AsyncClient) -> a2a.AgentCard:
        """Looks for the card below the URL, and then at the site's root.

        A card at the root is taken only if it lists this URL, since it may describe another agent.
        """
        url = httpx.URL(self.url)
        own = [self.url] if url.path.endswith(".json") else [self.url.rstrip("/") + it for it in CARD_PATHS]
        at_root = [str(url.join(it)) for it in CARD_PATHS]
        failures: list[AgentCardResolutionError] = []
        for place in dict.fromkeys(own + at_root):
            try:
                card, is_doubtful = await self._fetch_card(http, httpx.URL(place))
            except AgentCardResolutionError as error:
                if is_passing(error.__cause__):
                    raise
                failures.append(error)
                continue
            paths = [httpx.URL(it.url).path.strip("/") for it in card.supported_interfaces]
            if place in own or url.path.strip("/") in paths:
                if is_doubtful and not await _speaks_1_0(card, http):
                    for interface in card.supported_interfaces:
                        interface.protocol_version = PROTOCOL_VERSION_0_3
                await self._extend(card, http)
                return card
        raise next((it for it in failures if it.status_code not in (404, 405)), failures[0])

    async def _fetch_card(self, http: httpx.AsyncClient, url: httpx.URL) -> tuple[a2a.AgentCard, bool]:
        """The card with only the interfaces that we can use, and whether their version is in doubt."""
        try:
            reply = (await http.get(url, timeout=REQUEST_SECONDS)).raise_for_status()
            document = reply.json()
            card = read_card(document)
        except httpx.HTTPError as error:
            status = http_status(error)
            reason = f"HTTP {status}" if status else str(error) or type(error).__name__
            raise AgentCardResolutionError(f"{url}: {reason}", status or None) from error
        except (ValueError, RecursionError):
            raise UnusableCard("What it serves is not an agent card.") from None
        if self.verify:
            self.verify(card)
        usable = usable_interfaces(card, url)
        del card.supported_interfaces[:]
        card.supported_interfaces.extend(usable)
        return card, has_doubtful_version(document)

    async def _extend(self, card: a2a.AgentCard, http: httpx.AsyncClient) -> None:
        """Add the skills that only a caller who has signed in may see. Without them, the public card still serves."""
        if not (card.capabilities.extended_agent_card and self.headers):
            return
        request = a2a.GetExtendedAgentCardRequest()
        try:
            extended = await _client(card, http).get_extended_agent_card(
                request, context=briefly(), signature_verifier=self.verify
            )
        except Exception as error:
            if _is_inconclusive(error):
                raise
            return
        if extended.skills:
            del card.skills[:], card.capabilities.extensions[:]
            card.skills.extend(extended.skills)
            card.capabilities.extensions.extend(extended.capabilities.extensions)


def _client(card: a2a.AgentCard, http: httpx.AsyncClient, *, streaming: bool = False) -> Client:
    config = ClientConfig(streaming, True, http, supported_protocol_bindings=BINDINGS)
    if all(it.protocol_version == PROTOCOL_VERSION_0_3 for it in card.supported_interfaces):
        # A 0.2 server refuses a message that lists no output modes, and its card may not reveal that it is 0.2.
        offered = [*card.default_output_modes, *(mode for skill in card.skills for mode in skill.output_modes)]
        config.accepted_output_modes = list(dict.fromkeys([*offered, "text/plain", "application/json"]))
    factory = ClientFactory(config)
    rest = TransportProtocol.HTTP_JSON
    rest_versions = {it.protocol_version for it in card.supported_interfaces if it.protocol_binding == rest}
    if rest_versions == {PROTOCOL_VERSION_0_3}:
        factory.register(rest, lambda card, url, _: OldRestTransport(http, card, url, is_shared_httpx=True))
    return factory.create(card)


async def _speaks_1_0(card: a2a.AgentCard, http: httpx.AsyncClient) -> bool:
    """Asks for a task that does not exist, which changes nothing. Only a server of 1.0 knows that request."""
    try:
        await _client(card, http).get_task(a2a.GetTaskRequest(id=str(uuid.uuid4())), context=briefly())
    except Exception as error:
        if _is_inconclusive(error):
            raise
        return isinstance(error, TaskNotFoundError)
    return True


def _is_inconclusive(error: Exception) -> bool:
    """An outage or missing credentials tell us nothing about what the agent supports."""
    return is_passing(error.__cause__) or http_status(error.__cause__) == 401


def briefly() -> ClientCallContext:
    return ClientCallContext(timeout=REQUEST_SECONDS)


def is_passing(error: BaseException | None) -> bool:
    """Whether the HTTP library's error says that the agent is away or busy, whatever the body of its reply says."""
    return isinstance(error, httpx.TransportError) or http_status(error) in BUSY


def http_status(error: BaseException | None) -> int:
    """The status in an httpx error, which is the cause of the SDK's error. 0 if there is none."""
    return error.response.status_code if isinstance(error, httpx.HTTPStatusError) else 0


def _checked(headers: Mapping[str, str]) -> dict[str, str]:
    """Checks the headers before httpx does, because its error would quote the value, which may be a secret."""
    for name, value in headers.items():
        if not (value.isascii() and value.strip().isprintable()):
            raise SetupError(f"The header {name} must be one line of ASCII.")
    return {name: value.strip() for name, value in headers.items()}


@cache
def _tls() -> ssl.SSLContext:
    """Cached, because loading the certificates takes longer than a request."""
    return httpx.create_ssl_context()
