"""Makes one `tools/call`, and turns the response into a report.

The call goes one of three ways. A server of 2025-11-25 that offers tasks is asked for one. A stdio server is waited for
until the tool ends. Any other server gets a plain call, and may respond with a result, with a task of the Tasks
extension, or with questions.
"""

import asyncio
from dataclasses import replace
from typing import Any, Final

import mcp
import mcp_types as types

from durabridge.drivers import Lost, Refusal, as_json
from durabridge.drivers.errors import REQUEST_ERRORS
from durabridge.drivers.terminal import Opened
from durabridge_mcp import additions, wire
from durabridge_mcp.client.connection import Connection, RpcError
from durabridge_mcp.client.endpoint import TASK_2025, Endpoint, Session, code_of, unsent
from durabridge_mcp.client.flights import Flight
from durabridge_mcp.client.reading import conversation_in, is_durable
from durabridge_mcp.client.reports import Handle, ToolReport, read_requests, read_result

RESULT_2025: Final = mcp.Method("tasks/result", wire.TaskParams, types.CallToolResult)
KEPT_MS: Final = 7 * 86_400 * 1000
"""How long a server of 2025-11-25 is asked to keep a task."""


async def find_tool(connection: Connection, name: str) -> types.Tool:
    try:
        tools = await connection.list_tools()
    except REQUEST_ERRORS as error:
        raise unsent(error) from error
    for tool in tools:
        if tool.name == name:
            return tool
    raise Refusal(f"The tool server has no tool named {name!r}.")


async def call_tool(
    endpoint: Endpoint, name: str, handle: Handle, responses: types.InputResponses | None, flight: Flight
) -> ToolReport:
    async with endpoint.connect(flight.elicit) as connection:
        tool = await find_tool(connection, name)  # the listing also tells the SDK which arguments go in headers
        try:
            with connection.call_errors():
                if _has_tasks_of_2025(connection, tool):
                    flight.may_make_task = not endpoint.is_stdio
                    return await _as_task_of_2025(connection, name, handle, endpoint.is_stdio)
                if endpoint.is_stdio:  # its tasks and rounds would end with its process, so wait for the result here
                    result = await connection.client.call_tool(
                        name, as_json(handle.arguments), progress_callback=flight.progress
                    )
                    return await read_result(connection, result)
                flight.may_make_task = connection.has_extension
                return await _call(connection, tool, handle, responses, flight)
        except RpcError as error:  # the server has answered, so nothing is in doubt
            if _is_refusal(error, flight, has_answers=bool(responses)):
                raise Refusal(str(error)) from error
            return ToolReport(state="failed", problem=_with_advice(str(error)))
        except Lost as error:
            return ToolReport(state="failed", problem=str(error))


async def result_of_2025(connection: Connection, task_id: str) -> ToolReport:
    """Waits for the result of a task of 2025-11-25. The task's questions arrive during this request."""
    try:
        with connection.call_errors():
            result = await connection.client.session.request(RESULT_2025, wire.TaskParams(task_id=task_id))
            return await read_result(connection, result)
    except RpcError as error:
        return ToolReport(state="failed", problem=str(error))


async def _call(
    connection: Connection, tool: types.Tool, handle: Handle, responses: types.InputResponses | None, flight: Flight
) -> ToolReport:
    meta: Any = {wire.IDEMPOTENCY_META: handle.order_id}
    while True:
        result = await connection.client.session.call_tool(
            tool.name,
            as_json(handle.arguments),
            progress_callback=flight.progress,
            input_responses=responses,
            request_state=handle.request_state,
            meta=meta,
            allow_input_required=True,
            allow_claimed=True,
        )
        task_id = _task_in(result, is_durable(tool))
        if task_id:
            if connection.listener:
                connection.listener(Opened(task_id, conversation_in(result)))
            return ToolReport(task_id)
        if not isinstance(result, types.InputRequiredResult):
            assert isinstance(result, types.CallToolResult)
            return await read_result(connection, result)
        handle = replace(handle, kind="rounds", request_state=result.request_state)
        responses = None
        if result.input_requests:
            requests = {
                key: it.model_dump(by_alias=True, exclude_none=True) for key, it in result.input_requests.items()
            }
            return ToolReport(questions=read_requests(requests, handle.replies), handle=handle)
        await asyncio.sleep(0.25)  # it has only said to call again with this state


def _is_refusal(error: RpcError, flight: Flight, *, has_answers: bool) -> bool:
    """Whether the error means that the tool did not run, so that the request may be corrected and made again.

    For a request that carries answers, only a person at a terminal can judge that.
    """
    if flight.has_asked:  # the tool has been at work, and would start afresh
        return False
    if flight.listener:
        return code_of(error) != types.INTERNAL_ERROR
    return code_of(error) == types.INVALID_PARAMS and not has_answers


def _with_advice(problem: str) -> str:
    """Adds the remedy to the error that the SDK's server gives for `ctx.elicit` in the protocol of 2026."""
    if "no back-channel" not in problem:
        return problem
    return (
        f"{problem} For a tool that asks on its open connection, "
        "use --tool-server-legacy, or ToolServer(url, legacy=True)."
    )


def _task_in(result: types.Result, is_ours: bool) -> str | None:
    """The id of the task behind a response, if any.

    A durabridge server runs even a quick tool as a task, and names it once the tool asks something or turns out slow.
    """
    match result:
        case wire.CreatedTask():
            return result.task_id
        case types.InputRequiredResult(request_state=str(state)) if is_ours:
            return additions.task_id_in(state)
        case types.CallToolResult(structured_content={additions.STAND_IN_KEY: {"taskId": str(task_id)}}) if is_ours:
            return task_id
    return None


def _has_tasks_of_2025(connection: Connection, tool: types.Tool) -> bool:
    session = connection.client.session
    tasks = session.initialize_result and session.initialize_result.capabilities.tasks
    is_offered = tasks and tasks.requests and tasks.requests.tools and tasks.requests.tools.call is not None
    return bool(is_offered and tool.execution and tool.execution.task_support in ("optional", "required"))


async def _as_task_of_2025(connection: Connection, name: str, handle: Handle, must_wait: bool) -> ToolReport:
    session = connection.client.session
    meta: Any = {wire.IDEMPOTENCY_META: handle.order_id}
    task = types.TaskMetadata(ttl=KEPT_MS)
    params = types.CallToolRequestParams(name=name, arguments=as_json(handle.arguments), task=task, _meta=meta)
    result = await session.send_request(types.CallToolRequest(params=params), types.CallToolResult)
    created = (result.meta or {}).get(TASK_2025)
    if not created:
        return await read_result(connection, result)
    task_id = types.Task.model_validate(created).task_id
    if must_wait:
        return await result_of_2025(connection, task_id)
    connection.keeps_session = True
    kept = Session(connection.session_id, session.protocol_version or "")
    return ToolReport(task_id, handle=Handle("task-2025", session=kept))
