"""One request from one caller: who it is, and what its client can do."""

from dataclasses import dataclass
from typing import Any, TypeAlias

from mcp import MCPError
from mcp.server import ServerRequestContext
from mcp.server.auth.middleware.bearer_auth import AuthenticatedUser, authorization_context
from mcp_types import INVALID_REQUEST, MISSING_REQUIRED_CLIENT_CAPABILITY
from mcp_types.version import MODERN_PROTOCOL_VERSIONS
from starlette.types import Scope

from durabridge.contract import Identity
from durabridge.gateway import Gateway
from durabridge.server import Doorkeeper, Site, credentials_in, headers_of, identity_of, is_guarded, loopback
from durabridge_mcp.server.auth import Verified
from durabridge_mcp.server.calls.wait_limits import WaitLimits
from durabridge_mcp.wire import EXTENSION

RequestContext: TypeAlias = ServerRequestContext[Any, Any]


class Unauthenticated(MCPError):
    def __init__(self, reason: str = "The credentials are missing or not valid.") -> None:
        super().__init__(code=INVALID_REQUEST, message=reason)


@dataclass(frozen=True, slots=True)
class Call:
    request: RequestContext
    scope: Scope | None  # of the HTTP request, so stdio has none
    site: Site
    identity: Identity
    wait_limits: WaitLimits

    @property
    def gateway(self) -> Gateway:
        return self.site.gateway

    @property
    def max_input_steps(self) -> int:
        return self.gateway.settings.max_input_steps

    @property
    def is_modern(self) -> bool:
        return self.request.protocol_version in MODERN_PROTOCOL_VERSIONS

    @property
    def has_extension(self) -> bool:
        # The SDK's own check would accept the declaration on a protocol version that cannot carry a task.
        capabilities = self.request.session.client_capabilities
        return self.is_modern and capabilities is not None and EXTENSION in (capabilities.extensions or ())

    def url_of(self, label: str) -> str | None:
        """The URL of "Control" or "Console". In someone else's server, it is known only if `public_url` is set."""
        path = self.site.paths.get(label)
        if self.scope is None or path is None or not (self.site.public_url or is_guarded(self.scope)):
            return None
        return self.site.base_url(self.scope) + path.rstrip("/")

    def page_of(self, key: str) -> str | None:
        console = self.url_of("Console")
        return console and f"{console}#/tasks/{key}"

    def require_extension(self) -> None:
        if not self.has_extension:
            raise MCPError(
                code=MISSING_REQUIRED_CLIENT_CAPABILITY,
                message=f"This needs a client with the extension {EXTENSION}.",
                data={"requiredCapabilities": {"extensions": {EXTENSION: {}}}},
            )


async def identify(request: RequestContext, site: Site) -> Identity:
    """Finds out who is calling. In someone else's `MCPServer`, no guard of ours has seen the request yet."""
    http = request.request
    if http is None:  # stdio, whose client launched this process
        return loopback.LOCAL
    if is_guarded(http.scope):
        return identity_of(http.scope)
    if site.auth:
        if identity := await Doorkeeper(site, "mcp").identify(credentials_in(headers_of(http.scope))):
            return identity
        raise Unauthenticated
    user = http.scope.get("user")
    if isinstance(user, AuthenticatedUser):
        if isinstance(user.access_token, Verified):
            return user.access_token.identity
        known = authorization_context(user)
        # A client id names a program, so it stands for the caller only if the token names no user.
        actor = known["subject"] or f"client:{known['client_id']}"
        return Identity(known["issuer"] or "mcp", actor, tuple(user.scopes))
    if objection := loopback.objection(http.client and http.client.host, http.headers):
        raise Unauthenticated(objection)
    return loopback.LOCAL
