"""A tool server as `durabridge call` sees it: its tools as an offer, and the usual driver with a listener."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import httpx2
import mcp_types as types

from durabridge.contract import FilePart, TaskSpec
from durabridge.drivers import Driver, InDoubt, Order, Refusal, Report, Unreachable
from durabridge.drivers.errors import Away
from durabridge.drivers.terminal import Listener, Request, Server
from durabridge_mcp import additions
from durabridge_mcp.client import reading
from durabridge_mcp.client.connection import Connection
from durabridge_mcp.client.endpoint import Endpoint
from durabridge_mcp.client.tool import RemoteTool


async def connect(url: str, headers: Mapping[str, str]) -> Server:
    """At the URL, or else at `mcp` below it."""
    given = httpx2.URL(url)
    path = given.path.rstrip("/")
    candidates = [given] if path.endswith("/mcp") else [given, given.copy_with(path=f"{path}/mcp")]
    errors: list[Exception] = []
    for candidate in candidates:
        endpoint = Endpoint(str(candidate), headers)
        try:
            async with endpoint.connect() as connection:
                return _Server(endpoint, connection, await connection.list_tools())
        except (Unreachable, Refusal, InDoubt) as error:
            # A task would wait for a tool server to appear here. A person wants to know what is here instead.
            found = error.__cause__ if isinstance(error.__cause__, Unreachable | Refusal | InDoubt) else error
            if isinstance(found, Unreachable | Away):
                raise found from None
            errors.append(found)
    unauthorized = [it for it in errors if isinstance(it, Refusal) and it.wants_credentials]
    raise (unauthorized or errors)[-1]


class _Server:
    def __init__(self, endpoint: Endpoint, connection: Connection, tools: Sequence[types.Tool]) -> None:
        self.offer = reading.read_offer(connection.client, tools)
        self._endpoint = endpoint
        self._has_extension = connection.has_extension
        self._tools = {tool.name: tool for tool in tools}

    def driver(self, task: TaskSpec | None, listener: Listener) -> Driver:
        if not (task or self._has_extension):
            raise Refusal("This MCP server does not have the Tasks extension, so it has no task to attach to.")
        name = task.name if task else ""
        # A durabridge server lists its helpers only if it has a quick tool, which replies without naming a task.
        always_makes_task = name in self.offer.repeatable and additions.WAIT_TOOL not in self._tools
        kind = _TaskTool if always_makes_task else RemoteTool
        return kind(
            replace(self._endpoint, listener=listener), name, idempotent=None, retry=Driver.retry, poll_seconds=1
        )

    def arguments(self, request: Request) -> Mapping[str, Any]:
        assert request.task
        name, arguments = request.task.name, dict(request.arguments)
        if request.text_parameter:
            arguments[request.text_parameter] = request.text
        for option, argument, value in (
            ("--file", additions.FILES_ARGUMENT, [reading.write_file(it) for it in request.files]),
            ("--conversation", additions.CONVERSATION_ARGUMENT, request.conversation_id),
        ):
            if not value:
                continue
            if argument not in reading.added_arguments(self._tools[name]):
                raise Refusal(f"Over MCP, {name} takes no {option}. Use the server's A2A URL.")
            arguments[argument] = value
        return arguments

    async def download(self, file: FilePart) -> bytes:
        async with self._endpoint.connect() as connection:
            return await connection.download(file)


class _TaskTool(RemoteTool):
    """An error in place of its task means that nothing was run."""

    async def start(self, order: Order) -> Report:
        report = await super().start(order)
        if report.state == "failed" and report.status:
            raise Refusal(report.status)
        return report
