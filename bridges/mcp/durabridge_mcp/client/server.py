"""`ToolServer`: another MCP server, whose tools can be called durably or served as tasks."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import httpx2
import mcp

from durabridge import App, Retry, SetupError
from durabridge.drivers import Driver, add_task
from durabridge.drivers.credentials import Headers, with_token
from durabridge.gateway.arguments import is_input_schema
from durabridge.logs import logger
from durabridge_mcp.client import listing
from durabridge_mcp.client.endpoint import Endpoint
from durabridge_mcp.client.tool import RemoteTool


class ToolServer:
    """`docs/guides/remote.md` explains each argument. The constructor does no I/O, so it is safe to call on import."""

    def __init__(
        self,
        server: str | mcp.StdioServerParameters,
        *,
        token: str | None = None,
        headers: Headers | None = None,
        legacy: bool = False,
        retry: Retry = Driver.retry,
        poll_seconds: float = Driver.poll_seconds,
    ) -> None:
        if not isinstance(server, str | mcp.StdioServerParameters):
            raise SetupError(f"A tool server is a URL or StdioServerParameters, not a {type(server).__name__}.")
        if not isinstance(server, str) and (token or headers):
            raise SetupError("A stdio server takes no token or headers. Put its credentials in its env.")
        if not 0 < poll_seconds < math.inf:
            raise SetupError("poll_seconds must be a positive number.")
        where = _checked_url(server) if isinstance(server, str) else server
        self._endpoint = Endpoint(where, with_token(headers, token), legacy)
        self._retry = retry
        self._poll_seconds = poll_seconds

    def tool(self, name: str, *, idempotent: bool | None = None) -> RemoteTool:
        """With `idempotent`, a call that a crash cut off is made again. By default only a durabridge server's is."""
        return RemoteTool(
            self._endpoint, name, idempotent=idempotent, retry=self._retry, poll_seconds=self._poll_seconds
        )

    def add_to(
        self, app: App, /, *, name: str | None = None, tools: Sequence[str] | None = None, **options: Any
    ) -> None:
        """What `app.add` calls. It serves those `tools`, or all, each under its own name after `name` and "_"."""
        found = listing.describe(self._endpoint, [tools] if isinstance(tools, str) else tools)
        for tool, about in list(found.items()):
            if not tools and not is_input_schema(about.input):
                logger.warning("The tool %r is left out, since its input schema is not valid.", tool)
                del found[tool]
        if not found:
            raise SetupError(f"{self._endpoint.address} has no tools that can be served.")
        for tool, about in found.items():
            named = replace(about, name=f"{name}_{about.name}") if name else about
            add_task(app, named, self.tool(tool).serve, **options)


def add_tool_server(app: App, url: str, name: str | None, token: str | None, *, legacy: bool = False) -> None:
    """`durabridge serve --tool-server`."""
    app.add(ToolServer(url, token=token, legacy=legacy), name=name)


def _checked_url(text: str) -> str:
    try:
        url = httpx2.URL(text.strip())
    except httpx2.InvalidURL:
        url = httpx2.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise SetupError("A tool server's URL must look like https://tools.example/mcp.")
    if url.userinfo or url.query:
        raise SetupError("A tool server's URL is logged and stored, so it takes no password or query. Use a header.")
    return text.strip()
