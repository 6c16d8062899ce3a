"""`RemoteTool`: one tool of an MCP server, as a driver. `reports.Handle` names the four ways that a call goes on."""

import time
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from dataclasses import replace
from functools import partial
from typing import Any, Final, TypeVar, cast

import mcp
import mcp_types as types

from durabridge import Context, Retry, current_context
from durabridge.drivers import (
    Description,
    Driver,
    Lost,
    Order,
    Refusal,
    Reply,
    Report,
    add_task,
    as_json,
    attach_files,
    failing_in_public,
)
from durabridge_mcp import wire
from durabridge_mcp.client import calling, listing
from durabridge_mcp.client.connection import Connection
from durabridge_mcp.client.endpoint import Elicit, Endpoint, code_of
from durabridge_mcp.client.flights import Flight
from durabridge_mcp.client.reading import is_durable
from durabridge_mcp.client.reports import Handle, ToolReport, read_form, read_requests, read_result, write_answers

Task = TypeVar("Task", wire.DetailedTask, types.GetTaskResult)

GLANCE_SECONDS: Final = 0.1
TASK_SECONDS: Final = 30
"""How long a canceled call is kept open if it may be making a task. The task cannot be canceled without its id."""

_GET_2025: Final = mcp.Method("tasks/get", wire.TaskParams, types.GetTaskResult)
_CANCEL_2025: Final = mcp.Method("tasks/cancel", wire.TaskParams, types.Result)


class RemoteTool(Driver):
    """Made by `ToolServer.tool`."""

    answers_together = True
    takes_declines = True
    report_type = ToolReport

    def __init__(
        self, endpoint: Endpoint, name: str, *, idempotent: bool | None, retry: Retry, poll_seconds: float
    ) -> None:
        self.name = name
        self.address = f"{endpoint.address}#{name}"
        self.retry = retry
        self.poll_seconds = poll_seconds
        self._endpoint = endpoint
        self._idempotent = idempotent

    def add_to(self, app: Any, /, **options: Any) -> None:
        """The server is asked for the tool's description, unless `input` is given."""
        about = Description(listing.task_name(self.name))
        if "input" not in options:
            [about] = listing.describe(self._endpoint, [self.name]).values()
        add_task(app, about, self.serve, **options)

    async def call(
        self, ctx: Context, name: str, arguments: Mapping[str, Any] | None = None, **options: Any
    ) -> ToolReport:
        return cast(ToolReport, await super().call(ctx, name, arguments, **options))

    async def serve(self, ctx: Context, arguments: Mapping[str, Any]) -> Any:
        with failing_in_public(ctx, "The tool server is not available."):
            report = await self.call(ctx, "tool", arguments, progress=True)
        await attach_files(ctx, report.files)
        return report.text if report.result is None else report.result

    async def is_idempotent(self) -> bool:
        """A durabridge server knows a call by its key. A tool's `idempotentHint` is only a hint."""
        if self._idempotent is not None or self._endpoint.is_stdio:
            return bool(self._idempotent)
        async with self._endpoint.connect() as connection:
            return is_durable(await calling.find_tool(connection, self.name))

    async def start(self, order: Order) -> Report:
        arguments = as_json(dict(order.arguments), keep_secrets=True)
        deadline = None if order.timeout is None else current_context().now() + order.timeout
        handle = Handle(order_id=order.id, arguments=arguments, shows_progress=order.shows_progress, deadline=deadline)
        return await self._call(handle, None)

    async def observe(self, last: Report) -> Report:
        assert isinstance(last, ToolReport)
        if last.has_ended or last.handle.kind == "rounds":
            return last
        if flight := self._flight_of(last):
            return await self._look_at(flight, last)
        if last.handle.kind == "held":
            raise Lost("The tool's connection was lost while it was at work. It is not called again.")
        return await (self._get(last) if last.handle.kind == "task" else self._get_2025(last))

    async def answer(self, reply: Reply) -> Report:
        last, responses = reply.to, write_answers(reply.answers)
        assert isinstance(last, ToolReport)
        after = _after_reply(last)
        if last.handle.kind == "rounds":
            return await self._call(after.handle, dict(responses))
        if last.handle.kind == "task":
            dumped = {
                key: it.model_dump(mode="json", by_alias=True, exclude_none=True) for key, it in responses.items()
            }
            async with self._endpoint.connect() as connection:
                await connection.request(
                    wire.UPDATE, wire.UpdateParams(task_id=last.task_id or "", input_responses=dumped)
                )
            return after
        flight = self._flight_of(last)
        if not (flight and flight.forms):
            raise Refusal("The tool had stopped waiting for this answer.")
        _, waiting = flight.forms.pop(0)
        [response] = responses.values()
        waiting.set_result(response)
        return after

    def can_find(self, request: Order | Reply) -> bool:
        return isinstance(request, Reply) and cast(ToolReport, request.to).handle.kind != "rounds"

    async def find(self, request: Order | Reply) -> Report | None:
        """Sends an answer again, which is safe: a task ignores an answer that it already has.

        If the answer was for an open connection, the next `observe` shows what became of it.
        """
        if isinstance(request, Order) or not self.can_find(request):
            return None
        try:
            return await self.answer(request)
        except Refusal:
            return _after_reply(cast(ToolReport, request.to))

    async def cancel(self, last: Report) -> bool:
        assert isinstance(last, ToolReport)
        if flight := self._flight_of(last):
            await flight.close()
        if last.handle.kind == "held":
            return False
        method = wire.CANCEL if last.handle.kind == "task" else _CANCEL_2025
        try:
            async with self._connect(last) as connection:
                await connection.request(method, wire.TaskParams(task_id=last.task_id or ""))
        except Refusal as refusal:
            if code_of(refusal) not in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND):
                raise
            return False  # it has ended or is gone, or the server cannot stop it
        return True

    async def _call(self, handle: Handle, responses: types.InputResponses | None) -> ToolReport:
        fly = partial(calling.call_tool, self._endpoint, self.name, handle, responses)
        flight = Flight(self._key(handle.order_id), fly, self._endpoint.listener)
        began = time.monotonic()
        try:
            while not (flight.has_landed or flight.forms):
                ending = None if flight.listener else await _mind_task(flight, handle, began)
                if ending:
                    return ToolReport(state=ending)
                await flight.wait(GLANCE_SECONDS)
            if flight.has_landed:
                return flight.outcome()
            return ToolReport(handle.order_id, is_held=True, handle=Handle("held"))
        finally:
            if flight.has_landed or not flight.forms:
                await flight.close()

    async def _look_at(self, flight: Flight, last: ToolReport) -> ToolReport:
        """Reports on a flight. One that has landed is kept for a while, since this report may not get recorded."""
        await flight.wait(GLANCE_SECONDS)
        if not flight.has_landed:
            forms = tuple(read_form("question", params, last.handle.replies) for params, _ in flight.forms[:1])
            return ToolReport(status=flight.status, questions=forms, is_held=True, handle=last.handle)
        try:
            return flight.outcome()
        except Exception:
            await flight.close()
            raise

    async def _read_task(self, connection: Connection, get: mcp.Method[Any, Task], task_id: str) -> Task:
        return await connection.request(get, wire.TaskParams(task_id=task_id))

    async def _get(self, last: ToolReport) -> ToolReport:
        async with self._connect(last, finds_task=True) as connection:
            task = await self._read_task(connection, wire.GET, last.task_id or "")
            if task.status == "completed":
                return await _completed(connection, task.result)
        if task.status == "failed":
            return ToolReport(state="failed", problem=str((task.error or {}).get("message") or task.status_message))
        if task.status == "cancelled":
            return ToolReport(state="canceled", status=task.status_message or "")
        return ToolReport(status=task.status_message or "", questions=read_requests(task.input_requests or {}))

    async def _get_2025(self, last: ToolReport) -> ToolReport:
        task_id = last.task_id or ""
        async with self._connect(last, finds_task=True) as connection:
            task = await self._read_task(connection, _GET_2025, task_id)
        if task.status == "cancelled":
            return ToolReport(state="canceled")
        if task.status == "working":
            return ToolReport(status=task.status_message or "", handle=last.handle)

        async def wait_for_result(flight: Flight) -> ToolReport:
            async with self._connect(last, flight.elicit) as connection:
                return await calling.result_of_2025(connection, task_id)

        flight = Flight(self._key(task_id), wait_for_result, self._endpoint.listener)
        await flight.wait(TASK_SECONDS)
        return await self._look_at(flight, last)

    @asynccontextmanager
    async def _connect(
        self, last: ToolReport, elicit: Elicit | None = None, *, finds_task: bool = False
    ) -> AsyncIterator[Connection]:
        try:
            async with self._endpoint.connect(elicit, last.handle.session) as connection:
                yield connection
        except Refusal as refusal:
            if finds_task and code_of(refusal) == types.INVALID_PARAMS:
                raise Lost(f"{self._endpoint.address} no longer has the task {last.task_id}.") from refusal
            raise

    def _flight_of(self, last: ToolReport) -> Flight | None:
        return Flight.find(self._key(last.task_id or ""))

    def _key(self, id: str) -> str:
        return f"{self.address} {id}"


async def _mind_task(flight: Flight, handle: Handle, began: float) -> str | None:
    """Passes progress on to the calling task, and returns the state to end in if the call must stop.

    The call runs in an action, which a cancel or a timeout does not interrupt, so it has to check for them itself.
    """
    ctx = current_context()
    is_late = handle.deadline is not None and ctx.now() >= handle.deadline
    is_naming_task = flight.may_make_task and time.monotonic() - began < TASK_SECONDS
    if (is_late or ctx.journal.cancel_requested) and not is_naming_task:
        return "expired" if is_late else "canceled"
    if handle.shows_progress and flight.status:
        await ctx.progress(flight.status)
    return None


def _after_reply(last: ToolReport) -> ToolReport:
    return replace(last, questions=(), handle=replace(last.handle, replies=last.handle.replies + 1))


async def _completed(connection: Connection, result: dict[str, Any] | None) -> ToolReport:
    try:
        checked = types.CallToolResult.model_validate(result)
    except ValueError:
        return ToolReport(state="failed", problem="The tool's task completed with no valid result.")
    return await read_result(connection, checked)
