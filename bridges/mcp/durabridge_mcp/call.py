"""One request from one caller: who it is, what its client can do, and how errors reach it."""

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser, authorization_context
from mcp_types import INTERNAL_ERROR, INVALID_PARAMS, INVALID_REQUEST, MISSING_REQUIRED_CLIENT_CAPABILITY
from mcp_types.version import MODERN_PROTOCOL_VERSIONS

from durabridge.contract import Identity, RequestError, TooMany, Unavailable
from durabridge.gateway import Gateway
from durabridge.logs import logger
from durabridge.server import Doorkeeper, Site, credentials_in, headers_of, identity_of, is_guarded, loopback
from durabridge_mcp.auth import Verified
from durabridge_mcp.wire import EXTENSION

T = TypeVar("T")
Request: TypeAlias = ServerRequestContext[Any, Any]


@dataclass(frozen=True, slots=True)
class Call:
    request: Request
    site: Site
    identity: Identity
    inline_seconds: float

    @property
    def gateway(self) -> Gateway:
        return self.site.gateway

    @property
    def is_modern(self) -> bool:
        return self.request.protocol_version in MODERN_PROTOCOL_VERSIONS

    @property
    def has_extension(self) -> bool:
        # The SDK's own check would accept the declaration on a protocol version that cannot carry a task.
        capabilities = self.request.session.client_capabilities
        return self.is_modern and capabilities is not None and EXTENSION in (capabilities.extensions or ())

    def url_of(self, label: str) -> str | None:
        """Where "Control" or "Console" is. A request to someone's own server does not say where the app is."""
        http, path = self.request.request, self.site.paths.get(label)
        if http is None or path is None or not (self.site.public_url or is_guarded(http.scope)):
            return None
        return self.site.base_url(http.scope) + path.rstrip("/")

    def require_extension(self) -> None:
        if not self.has_extension:
            raise MCPError(
                code=MISSING_REQUIRED_CLIENT_CAPABILITY,
                message=f"This needs a client with the extension {EXTENSION}.",
                data={"requiredCapabilities": {"extensions": {EXTENSION: {}}}},
            )


async def attend(request: Request, site: Site, inline_seconds: float, serve: Callable[[Call], Awaitable[T]]) -> T:
    """Serve a request as its caller. In someone else's `MCPServer`, no guard of ours has seen it yet."""

    async def serve_as(identity: Identity) -> T:
        with _mcp_errors():
            return await serve(Call(request, site, identity, inline_seconds))

    if (http := request.request) is None:  # stdio, whose client launched this process
        return await serve_as(loopback.LOCAL)
    if is_guarded(http.scope):
        return await serve_as(identity_of(http.scope))
    if site.auth:
        doorkeeper, credentials, results = Doorkeeper(site, "mcp"), credentials_in(headers_of(http.scope)), list[T]()

        async def keep_result(identity: Identity) -> None:
            results.append(await serve_as(identity))

        identity = await doorkeeper.identify(credentials)
        if identity and await doorkeeper.attend(keep_result(identity), identity, credentials):
            return results[0]
        raise MCPError(code=INVALID_REQUEST, message="The credentials are missing or not valid.")
    if isinstance(user := http.scope.get("user"), AuthenticatedUser):
        if isinstance(user.access_token, Verified):
            return await serve_as(user.access_token.identity)
        known = authorization_context(user)
        # A client's id names a program, and is the caller only where the token is for no user.
        actor = known["subject"] or f"client:{known['client_id']}"
        return await serve_as(Identity(known["issuer"] or "mcp", actor, tuple(user.scopes)))
    if objection := loopback.objection(http.client and http.client.host, http.headers):
        raise MCPError(code=INVALID_REQUEST, message=objection)
    return await serve_as(loopback.LOCAL)


@contextmanager
def _mcp_errors() -> Iterator[None]:
    try:
        yield
    except MCPError:
        raise
    except (Unavailable, TooMany) as error:
        raise MCPError(
            code=INTERNAL_ERROR, message=str(error), data={"retryable": True, "retryAfterSeconds": error.retry_seconds}
        ) from None
    except RequestError as error:
        raise MCPError(code=INVALID_PARAMS, message=str(error)) from None
    except Exception:
        logger.exception("An MCP request failed.")
        raise MCPError(code=INTERNAL_ERROR, message="Internal error") from None
