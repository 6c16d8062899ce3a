"""Where a tool server is, how to connect to it, and what a failed request proves."""

import inspect
import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

import httpx2
import mcp
import mcp_types as types
from mcp.client import ClientRequestContext

from durabridge import SetupError
from durabridge.clients import CallError, Lost, Unauthorized
from durabridge.drivers import InDoubt, Refusal, Unreachable
from durabridge_mcp.client.connection import SESSION_HEADER, Connection

Headers: TypeAlias = Mapping[str, str] | Callable[[], Mapping[str, str] | Awaitable[Mapping[str, str]]]
Elicit: TypeAlias = Callable[[ClientRequestContext, types.ElicitRequestParams], Awaitable[Any]]

TASK_2025: Final = "durabridge/task"
"""The key in `_meta` that carries a task of 2025-11-25 past the SDK's check of a tool's result."""

_REFUSED: Final = (types.INVALID_PARAMS, types.INVALID_REQUEST, types.METHOD_NOT_FOUND)


@dataclass(frozen=True, slots=True)
class Session:
    """Of a task of 2025-11-25, which a server may keep with the session that made it."""

    id: str | None
    version: str


class Endpoint:
    def __init__(self, server: str | mcp.StdioServerParameters, headers: Headers, legacy: bool = False) -> None:
        self.is_stdio = not isinstance(server, str)
        self.address = _checked_url(server) if isinstance(server, str) else f"stdio:{server.command}"
        self._server = self.address if isinstance(server, str) else server
        self._headers = headers
        self._legacy = legacy
        if not (callable(headers) or _are_sendable(headers)):
            raise SetupError("A tool server's token and headers must be one line of printable ASCII each.")

    @asynccontextmanager
    async def connect(self, elicit: Elicit | None = None, session: Session | None = None) -> AsyncIterator[Connection]:
        """Raises `Unreachable` or `Refusal` if it cannot connect, and whatever a `CallError` of the caller's proves."""
        connection, stack = Connection(self._server), AsyncExitStack()
        try:
            try:
                await self._open(connection, stack, elicit or _cannot_ask, session)
            except Exception as error:
                raise unsent(error) from error
            yield connection
        except CallError as error:
            raise _verdict(error) from error
        finally:  # not `async with`: the SDK's task groups would wrap the caller's exceptions
            await stack.aclose()

    async def _open(
        self, connection: Connection, stack: AsyncExitStack, elicit: Elicit, session: Session | None
    ) -> None:
        given = self._headers() if callable(self._headers) else self._headers
        headers = dict(await given if inspect.isawaitable(given) else given)
        if not _are_sendable(headers):
            raise Unauthorized
        mode = "legacy" if session or self._legacy else "auto"
        options: dict[str, Any] = {"elicitation_callback": elicit, "mode": mode}
        if session and session.id:
            connection.keeps_session = True
            await connection.open(
                stack, headers | {SESSION_HEADER: session.id}, middleware=[_resuming(session)], **options
            )
            if not await connection.has_lost_session():
                return
            connection.keeps_session, connection.session_id = False, None  # the task may have outlived it
        await connection.open(stack, headers, middleware=[_pass_tasks_of_2025], **options)


def unsent(error: Exception) -> Exception:
    """For a failure before the request that matters was made."""
    if isinstance(error, Unauthorized):
        return _verdict(error)
    why = str(error) if isinstance(error, CallError) else type(error).__name__
    return Unreachable(f"The tool server cannot be used: {why}", getattr(error, "retry_after", None))


def code_of(error: BaseException | None) -> int | None:
    """Of the JSON-RPC error that it came from."""
    while error and not isinstance(error, mcp.MCPError):
        error = error.__cause__
    return error.code if isinstance(error, mcp.MCPError) else None


def _verdict(error: CallError) -> Exception:
    if isinstance(error, Unauthorized):
        return Refusal("The tool server refused the credentials that it was given.")
    if isinstance(error, Lost):
        return Unreachable(str(error), error.retry_after) if error.unsent else InDoubt(str(error))
    cause = error.__cause__
    return Refusal(cause.message) if isinstance(cause, mcp.MCPError) and cause.code in _REFUSED else InDoubt(str(error))


async def _cannot_ask(context: ClientRequestContext, params: types.ElicitRequestParams) -> types.ErrorData:
    """With a callback the client declares that it takes questions, which a task then lists."""
    return types.ErrorData(code=types.INVALID_REQUEST, message="No question can be put in this request.")


async def _pass_tasks_of_2025(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    result = await send(message)
    is_task = message.method == "tools/call" and "task" in message.params and "task" in result
    return {"content": [], "_meta": {TASK_2025: result["task"]}} if is_task else result


def _resuming(session: Session) -> Callable[..., Awaitable[dict[str, Any]]]:
    """The handshake was made by an earlier connection."""

    async def middleware(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        if message.method == "initialize":
            return {"protocolVersion": session.version, "capabilities": {}, "serverInfo": {"name": "", "version": ""}}
        return {} if message.method == "notifications/initialized" else await send(message)

    return middleware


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


def _are_sendable(headers: Mapping[str, str]) -> bool:
    return all(re.fullmatch(r"[!-~]([ -~]*[!-~])?", text) for header in headers.items() for text in header)
