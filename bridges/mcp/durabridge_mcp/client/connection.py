"""One connection of the official client to any MCP server, and what each of its failures means."""

import asyncio
import json
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, contextmanager, suppress
from functools import cache
from importlib import metadata
from typing import Any, Final, TypeVar

import httpx2
import mcp
import mcp_types as types
from mcp.client.streamable_http import streamable_http_client

from durabridge.contract import DataPart, FilePart, Part, TextPart
from durabridge.drivers import InDoubt, Refusal, Unreachable
from durabridge.drivers.errors import REQUEST_ERRORS, Away
from durabridge.drivers.terminal import Listener
from durabridge_mcp import additions
from durabridge_mcp.client import reading
from durabridge_mcp.client.tasks import Tasks

R = TypeVar("R", bound=types.Result)

REQUEST_SECONDS: Final = 60
SESSION_HEADER: Final = "mcp-session-id"
REFUSED: Final = (types.INVALID_PARAMS, types.INVALID_REQUEST, types.METHOD_NOT_FOUND)
NO_CREDENTIALS: Final = "The tool server refused the credentials that it was given."

_tls: Final = cache(httpx2.create_ssl_context)  # loading the certificates takes longer than a request


class RpcError(InDoubt):
    """The server answered with a JSON-RPC error. Only its code can tell whether the server acted first."""


class Connection:
    """If `keeps_session` is set when this closes, an older server's session stays open for a later connection."""

    def __init__(self, server: str | mcp.StdioServerParameters, listener: Listener | None) -> None:
        self.listener = listener
        self.session_id: str | None = None
        self.keeps_session = False
        self._server = server
        self._http_status = 200
        self._retry_after: str | None = None

    async def open(self, stack: AsyncExitStack, headers: Mapping[str, str], **options: Any) -> None:
        """`options` are those of `mcp.Client`."""
        client = mcp.Client(
            await self._over_http(self._server, stack, headers) if isinstance(self._server, str) else self._server,
            client_info=types.Implementation(name="durabridge", version=metadata.version("durabridge")),
            extensions=[Tasks()],
            validate_tool_results=False,
            **options,
        )
        async with self.in_time():
            self.client = await stack.enter_async_context(client)

    @property
    def has_extension(self) -> bool:
        return Tasks.identifier in (self.client.server_capabilities.extensions or ())

    async def has_lost_session(self) -> bool:
        with suppress(*REQUEST_ERRORS):
            async with self.in_time():
                await self.client.session.send_ping()
        return self._http_status in (400, 404)

    async def request(self, method: mcp.Method[Any, R], params: types.RequestParams) -> R:
        async with self.in_time():
            return await self.client.session.request(method, params)

    async def list_tools(self) -> list[types.Tool]:
        if self.client.server_capabilities.tools is None:
            return []
        async with self.in_time():
            page = await self.client.list_tools()
            tools = list(page.tools)
            while page.next_cursor:
                page = await self.client.list_tools(cursor=page.next_cursor)
                tools += page.tools
        return tools

    async def download(self, file: FilePart) -> bytes:
        try:
            with self.call_errors():
                return b"".join(map(reading.bytes_of, (await self.client.read_resource(file.url)).contents))
        except RpcError:
            if file.url.startswith(("http://", "https://")):
                raise Refusal("It is on another server, so it is not fetched.") from None
            raise

    async def parts_of(self, result: types.CallToolResult) -> list[Part]:
        parts: list[Part] = []
        for block in result.content:
            if isinstance(block, types.ResourceLink) and additions.is_link(block.uri) and block.size is None:
                # The result was too large to send whole. Fetch it, and use it in place of its preview.
                parts = [it for it in parts if not (isinstance(it, TextPart) and block.uri in it.text)]
                text = (await self.download(FilePart("", "", url=block.uri))).decode()
                parts.append(DataPart(json.loads(text)) if block.mime_type == "application/json" else TextPart(text))
            else:
                parts.append(reading.read_block(block))
        data = result.structured_content
        if data is not None:
            texts = [it for it in parts if isinstance(it, TextPart)]
            if same := [it for it in texts if reading.is_json_of(it.text, data)]:
                parts[parts.index(same[0])] = DataPart(data)
            elif not texts and not any(isinstance(it, DataPart) for it in parts):
                parts.insert(0, DataPart(data))
        return parts

    async def _over_http(self, url: str, stack: AsyncExitStack, headers: Mapping[str, str]) -> Any:
        timeout = httpx2.Timeout(REQUEST_SECONDS, connect=10, read=None)  # a tool may be silent for long
        hooks = {"response": [self._note_status]}
        http = httpx2.AsyncClient(headers=headers, timeout=timeout, verify=_tls(), event_hooks=hooks)
        await stack.enter_async_context(http)
        stack.push_async_callback(self._end_session, http, url)
        # The transport follows redirects only within the origin, so the headers stay there.
        return streamable_http_client(
            url, http_client=http, terminate_on_close=False, max_sse_event_size=None, keep_open_on_network_error=True
        )

    async def _end_session(self, http: httpx2.AsyncClient, url: str) -> None:
        if self.session_id and not self.keeps_session:
            with suppress(httpx2.HTTPError):
                await http.delete(url, headers={SESSION_HEADER: self.session_id}, timeout=5)

    async def _note_status(self, response: httpx2.Response) -> None:
        """Remembers the HTTP status of each request, which the SDK's errors leave out."""
        if response.request.method == "POST":
            self._http_status = response.status_code
            self._retry_after = response.headers.get("retry-after")
            self.session_id = response.headers.get(SESSION_HEADER, self.session_id)

    @asynccontextmanager
    async def in_time(self) -> AsyncIterator[None]:
        with self.call_errors():
            async with asyncio.timeout(REQUEST_SECONDS):
                yield

    @contextmanager
    def call_errors(self) -> Iterator[None]:
        try:
            yield
        except (mcp.MCPError, ValueError, RuntimeError, TimeoutError, ExceptionGroup) as error:
            raise self._explain(error) from error

    def _explain(self, error: Exception) -> Unreachable | Refusal | InDoubt:
        while isinstance(error, ExceptionGroup):
            error = error.exceptions[0]
        code, cause = self._http_status, error.__cause__
        url = httpx2.URL(self._server if isinstance(self._server, str) else "stdio://stdio")
        said = f"HTTP {code} {httpx2.codes.get_reason_phrase(code)} from {url.copy_with(query=None)}"
        if isinstance(error, TimeoutError):
            return Away(f"no reply in {REQUEST_SECONDS} s")
        if not isinstance(error, mcp.MCPError):
            return InDoubt(f"A message is not valid MCP: {error}")
        if isinstance(error, mcp.ConnectionClosedError):
            # A failure to connect is also the cause when a stream that had begun cannot be resumed.
            unsent = isinstance(cause, httpx2.ConnectError | httpx2.ConnectTimeout) and cause.request.method == "POST"
            kind = Unreachable if unsent else Away
            return kind(f"{url.netloc.decode()}: {str(cause or '') or error.message}")
        if isinstance(error.data, dict) and error.data.get("retryable"):
            kind = Unreachable if code == 429 or error.data.get("refused") is True else Away
            return kind(error.message, self._retry_after or error.data.get("retryAfterSeconds"))
        if code in (401, 403):
            return Refusal(NO_CREDENTIALS, f"{said}.", wants_credentials=True)
        if code in (429, 502, 503, 504):
            return (Unreachable if code == 429 else Away)(said, self._retry_after)
        if code <= 400:
            return RpcError(error.message)
        return Refusal(error.message, f"{said}.") if error.code in REFUSED else InDoubt(f"{said}.")
