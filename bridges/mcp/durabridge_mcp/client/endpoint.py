"""Where a tool server is, how to connect to it, and what a failed request proves."""

import re
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass, field
from typing import Any, Final, TypeAlias

import mcp
import mcp_types as types
from mcp.client import ClientRequestContext

from durabridge import SetupError
from durabridge.drivers import InDoubt, Refusal, Unreachable
from durabridge.drivers.credentials import Headers, current
from durabridge.drivers.errors import REQUEST_ERRORS
from durabridge.drivers.terminal import Listener
from durabridge_mcp.client.connection import NO_CREDENTIALS, REFUSED, SESSION_HEADER, Connection, RpcError

Elicit: TypeAlias = Callable[[ClientRequestContext, types.ElicitRequestParams], Awaitable[Any]]

TASK_2025: Final = "durabridge/task"
"""The key in `_meta` that carries a task of 2025-11-25 past the SDK's check of a tool's result."""


@dataclass(frozen=True, slots=True)
class Session:
    """The session that made a task of 2025-11-25. A server may show the task only to that session."""

    id: str | None
    version: str


@dataclass(frozen=True, slots=True)
class Endpoint:
    """It has a `listener` if a person at a terminal makes the calls, and not a task."""

    server: str | mcp.StdioServerParameters = field(repr=False)
    headers: Headers = field(repr=False)
    legacy: bool = False
    listener: Listener | None = None

    def __post_init__(self) -> None:
        if not (callable(self.headers) or _are_sendable(self.headers)):
            raise SetupError("A tool server's token and headers must be one line of printable ASCII each.")

    @property
    def is_stdio(self) -> bool:
        return not isinstance(self.server, str)

    @property
    def address(self) -> str:
        return self.server.partition("?")[0] if isinstance(self.server, str) else f"stdio:{self.server.command}"

    @asynccontextmanager
    async def connect(self, elicit: Elicit | None = None, session: Session | None = None) -> AsyncIterator[Connection]:
        """Raises `Unreachable` or `Refusal` if it cannot connect."""
        connection = Connection(self.server, self.listener)
        stack = AsyncExitStack()
        try:
            try:
                await self._open(connection, stack, elicit or _cannot_ask, session)
            except Exception as error:
                raise unsent(error) from error
            yield connection
        except RpcError as error:
            raise (Refusal if code_of(error) in REFUSED else InDoubt)(str(error)) from error
        finally:  # not `async with`: the SDK's task groups would wrap the caller's exceptions
            await stack.aclose()

    async def _open(
        self, connection: Connection, stack: AsyncExitStack, elicit: Elicit, session: Session | None
    ) -> None:
        headers = await current(self.headers)
        if not _are_sendable(headers):
            raise Refusal(NO_CREDENTIALS, wants_credentials=True)
        mode = "legacy" if session or self.legacy else "auto"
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
    """Converts a failure that came before the real request, and so proves that the request was not sent."""
    if isinstance(error, Refusal) and error.wants_credentials:
        return Refusal(str(error), error.detail, wants_credentials=True)
    why = str(error) if isinstance(error, REQUEST_ERRORS) else type(error).__name__
    return Unreachable(f"The tool server cannot be used: {why}", getattr(error, "retry_after", None))


def code_of(error: BaseException | None) -> int | None:
    """The code of the JSON-RPC error that caused this one, if any."""
    while error and not isinstance(error, mcp.MCPError):
        error = error.__cause__
    return error.code if isinstance(error, mcp.MCPError) else None


async def _cannot_ask(context: ClientRequestContext, params: types.ElicitRequestParams) -> types.ErrorData:
    """The default callback. Without one, the client would not declare that it takes questions, and tasks would hide
    them.
    """
    return types.ErrorData(code=types.INVALID_REQUEST, message="No question can be put in this request.")


async def _pass_tasks_of_2025(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    result = await send(message)
    is_task = message.method == "tools/call" and "task" in message.params and "task" in result
    return {"content": [], "_meta": {TASK_2025: result["task"]}} if is_task else result


def _resuming(session: Session) -> Callable[..., Awaitable[dict[str, Any]]]:
    """Middleware that answers the handshake locally, because an earlier connection has already made it."""

    async def middleware(message: Any, send: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
        if message.method == "initialize":
            return {"protocolVersion": session.version, "capabilities": {}, "serverInfo": {"name": "", "version": ""}}
        return {} if message.method == "notifications/initialized" else await send(message)

    return middleware


def _are_sendable(headers: Mapping[str, str]) -> bool:
    texts = [*headers, *filter(None, headers.values())]
    return all(re.fullmatch(r"[!-~]([\t -~]*[!-~])?", text) for text in texts)
