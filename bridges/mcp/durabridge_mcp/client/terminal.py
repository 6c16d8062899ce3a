"""A tool server as `durabridge call` sees it: its tools as an offer, and the usual driver with a listener."""

import asyncio
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import httpx2
import mcp
import mcp_types as types

from durabridge.contract import FilePart, TaskSpec
from durabridge.drivers import Driver, Order, Refusal, Report, Unreachable
from durabridge.drivers.errors import REQUEST_ERRORS, Away
from durabridge.drivers.terminal import CallRequest, Listener, Progress, RemoteServer, poll_pauses
from durabridge_mcp import additions, wire
from durabridge_mcp.client import reading
from durabridge_mcp.client.connection import Connection
from durabridge_mcp.client.endpoint import Endpoint
from durabridge_mcp.client.tool import RemoteTool, Task


async def connect(url: str, headers: Mapping[str, str]) -> RemoteServer:
    """Connects to the URL, or else to `/mcp` below it."""
    given = httpx2.URL(url)
    path = given.path.rstrip("/")
    candidates = [given] if path.endswith("/mcp") else [given, given.copy_with(path=f"{path}/mcp")]
    errors: list[Exception] = []
    for candidate in candidates:
        endpoint = Endpoint(str(candidate), headers)
        try:
            async with endpoint.connect() as connection:
                return _TerminalServer(endpoint, connection, await connection.list_tools())
        except REQUEST_ERRORS as error:
            # `connect` reports most failures as `Unreachable`, so that a task retries. A person needs the real cause.
            found = error.__cause__ if isinstance(error.__cause__, REQUEST_ERRORS) else error
            if isinstance(found, Unreachable | Away):
                raise found from None
            errors.append(found)
    unauthorized = [it for it in errors if isinstance(it, Refusal) and it.wants_credentials]
    raise (unauthorized or errors)[-1]


class _TerminalServer:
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
        return _TerminalTool(self._endpoint, name, listener, always_makes_task=always_makes_task)

    def arguments(self, request: CallRequest) -> Mapping[str, Any]:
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


class _TerminalTool(RemoteTool):
    """The driver for a person who is watching. Unlike a task, which parks between polls, it can keep a connection."""

    def __init__(self, endpoint: Endpoint, name: str, listener: Listener, *, always_makes_task: bool) -> None:
        super().__init__(replace(endpoint, listener=listener), name, idempotent=None, retry=self.retry, poll_seconds=1)
        self._listener = listener
        self._always_makes_task = always_makes_task
        self._follows = True

    async def start(self, order: Order) -> Report:
        report = await super().start(order)
        if self._always_makes_task and report.state == "failed" and report.status:  # no task, so nothing was run
            raise Refusal(report.status)
        return report

    async def cancel(self, last: Report) -> bool:
        self._follows = False  # otherwise a task that cannot be stopped would hold up the next `observe`
        return await super().cancel(last)

    async def _read_task(self, connection: Connection, get: mcp.Method[Any, Task], task_id: str) -> Task:
        """Polls on this one connection, at the server's pace, for as long as the task is working."""
        task = await super()._read_task(connection, get, task_id)
        pauses = poll_pauses(self)
        with suppress(*REQUEST_ERRORS):  # the next `observe` connects again, and reports what is wrong
            while True:
                if isinstance(task, wire.DetailedTask) and task.poll_interval_ms:
                    self.poll_seconds = task.poll_interval_ms / 1000
                if task.status != "working" or not self._follows:
                    break
                self._listener(Progress(task.status_message or ""))
                await asyncio.sleep(next(pauses))
                task = await super()._read_task(connection, get, task_id)
        return task
