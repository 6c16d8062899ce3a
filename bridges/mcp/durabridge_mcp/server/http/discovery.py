"""How a client finds out where to sign in: the metadata of RFC 9728, and the 401 that points to it."""

from typing import Final
from urllib.parse import quote, unquote, urlsplit

from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route
from starlette.types import Scope

from durabridge.server import Site, schemes_of

WELL_KNOWN: Final = "/.well-known/oauth-protected-resource"


class ProtectedResource:
    def __init__(self, site: Site, path: str) -> None:
        schemes = schemes_of(site.auth)
        self._site = site
        self._path = path
        self._issuers = list(dict.fromkeys(scheme.issuer for scheme in schemes if scheme.issuer))
        self._scopes = list(dict.fromkeys(scope for scheme in schemes for scope in scheme.scopes))

    def routes(self) -> list[Route]:
        """For `https://host/shop/mcp`, the RFC puts the metadata at `https://host/.well-known/.../shop/mcp`.

        That is outside `/shop`, and reaches us only if the proxy sends it here. So the challenge names an
        address inside it.
        """
        public_path = unquote(urlsplit(self._site.public_url or "").path).rstrip("/")
        suffixes = dict.fromkeys([self._path, "", public_path + self._path])
        return [Route(WELL_KNOWN + suffix, self._metadata) for suffix in suffixes if self._issuers]

    def challenge(self, scope: Scope) -> str:
        parameters = []
        if self._issuers:
            base = quote(self._site.base_url(scope), safe=":/%[]")
            parameters.append(f'resource_metadata="{base}{WELL_KNOWN}{self._path}"')
        if self._scopes:
            parameters.append(f'scope="{" ".join(self._scopes)}"')
        return ", ".join(parameters)

    async def _metadata(self, request: Request) -> Response:
        document = {
            "resource": self._site.base_url(request.scope) + self._path,
            "resource_name": self._site.name,
            "authorization_servers": self._issuers,
            "bearer_methods_supported": ["header"],
        }
        if self._scopes:
            document["scopes_supported"] = self._scopes
        return JSONResponse(document, headers={"Access-Control-Allow-Origin": "*"})
