"""Serves the console's files. They hold no task data: the page gets all of that from the API, as any client does."""

import hashlib
import html
import json
from importlib import resources
from importlib.resources.abc import Traversable
from string import Template
from typing import Final

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from durabridge.contract import Authenticator
from durabridge.server import Operators, Refusal, Site, schemes_of
from durabridge_control.operators import PATH as OPERATOR_PATH
from durabridge_control.operators import PREFIX as OPERATOR_PREFIX

PATH: Final = "/console"

_POLICY: Final = (
    "default-src 'none'",
    "script-src 'self'",
    "style-src 'self'",
    "img-src 'self'",
    "connect-src 'self'",
    "base-uri 'none'",
    "form-action 'none'",
    "frame-ancestors 'none'",
    "require-trusted-types-for 'script'",
    "trusted-types 'none'",
)
_HEADERS: Final = {
    "Content-Security-Policy": "; ".join(_POLICY),
    "Cross-Origin-Opener-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-cache",  # so that an upgrade never mixes old modules with new ones
}
_MEDIA_TYPES: Final = {"js": "text/javascript", "css": "text/css", "svg": "image/svg+xml"}
_STATIC: Final = resources.files("durabridge_control") / "static"


def routes(site: Site, prefix: str) -> list[Route]:
    return [*_page(site, PATH, _STATIC, prefix, site.auth), _assets(PATH, _STATIC)]


def operator_routes(site: Site, operators: Operators) -> list[Route]:
    """Its files are served below the console's, as they are on disk, so that their relative imports work."""
    folder = _STATIC / "operator"
    return [*_page(site, OPERATOR_PATH, folder, OPERATOR_PREFIX, operators.auth), _assets(f"{PATH}/operator", folder)]


def _page(site: Site, path: str, folder: Traversable, prefix: str, auth: Authenticator | None) -> list[Route]:
    template = Template((folder / "index.html").read_text(encoding="utf-8"))
    config = {
        "name": site.name,
        "prefix": prefix,
        "headers": [scheme.header for scheme in schemes_of(auth)],
        "keepAliveSeconds": site.gateway.settings.keep_alive_seconds,
    }

    async def page(request: Request) -> Response:
        # Every address is relative, so the page works under whatever prefix a mount or a proxy gives it.
        here = f"..{PATH}" if request.scope["path"].endswith("/") else f".{PATH}"
        text = template.substitute(here=here, name=html.escape(site.name), config=html.escape(json.dumps(config)))
        return _respond(request, text.encode(), "text/html")

    return [Route(path, page), Route(f"{path}/", page)]


def _assets(path: str, folder: Traversable) -> Route:
    assets = {
        file.name: (file.read_bytes(), media_type)
        for file in folder.iterdir()
        if (media_type := _MEDIA_TYPES.get(file.name.rpartition(".")[2]))
    }

    async def asset(request: Request) -> Response:
        found = assets.get(request.path_params["file"])
        return _respond(request, *found) if found else Refusal(404, "The console has no such file.").response()

    return Route(f"{path}/{{file}}", asset)


def _respond(request: Request, content: bytes, media_type: str) -> Response:
    tag = f'"{hashlib.sha256(content).hexdigest()[:32]}"'
    headers = {**_HEADERS, "ETag": tag}
    if tag in request.headers.get("if-none-match", ""):
        return Response(status_code=304, headers=headers)
    return Response(content, media_type=media_type, headers=headers)
