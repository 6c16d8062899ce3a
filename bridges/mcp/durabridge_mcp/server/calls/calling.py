"""How a call of a tool becomes a task."""

from collections.abc import Awaitable
from typing import Any

from mcp import MCPError
from mcp.shared.inbound import X_MCP_HEADER_KEY, validate_mcp_param_headers
from mcp_types import CallToolRequestParams

from durabridge.contract import (
    Admission,
    Answer,
    InvalidInput,
    NotFound,
    Question,
    Refused,
    TaskSpec,
    message_parameter,
)
from durabridge.gateway import TaskView, checked_answer
from durabridge_mcp import additions
from durabridge_mcp.server import results
from durabridge_mcp.server.call import Call
from durabridge_mcp.server.calls import elicit, forms, no_tasks, stopping
from durabridge_mcp.server.catalogue import conversations, messages
from durabridge_mcp.server.catalogue.helpers import HELPERS
from durabridge_mcp.server.catalogue.schemas import for_hosts
from durabridge_mcp.server.http import bulk
from durabridge_mcp.wire import IDEMPOTENCY_META


class _InputFirst(Exception):
    """The client must ask its user, and call again."""

    def __init__(self, requests: dict[str, Any]) -> None:
        self.result = {"resultType": "input_required", "inputRequests": requests}


async def call_tool(call: Call, spec: TaskSpec | None, params: CallToolRequestParams) -> dict[str, Any]:
    """With no `spec`, the tool is one of the helpers."""
    params = bulk.with_arguments(params, call.scope)
    try:
        if spec is None:
            return await HELPERS[params.name].call(call, params)
        if spec.background:
            call.require_extension()
        _check_headers(call, spec, params)
        if call.has_extension and spec.background is not False and not params.request_state:
            view = await start(call, spec, params)
            return {"resultType": "task", **results.summary(call, view), **conversations.meta_of(view)}
        return await _plain_call(call, spec, params)
    except _InputFirst as needed:
        return needed.result
    except (InvalidInput, Refused, NotFound) as error:  # a result, so that the model can read it and try again
        return results.text_result(call, str(error), is_error=True)


async def start(call: Call, spec: TaskSpec, params: CallToolRequestParams) -> TaskView:
    """Starts the task for a client that gets its id at once."""
    return await call.gateway.start(call.identity, await _admission(call, spec, params), content=False)


async def _plain_call(call: Call, spec: TaskSpec, params: CallToolRequestParams) -> dict[str, Any]:
    """Serves a client that waits for the result. A cancel stops the task, unless the call has an idempotency key."""
    may_stop = _idempotency_key(spec, params) is None
    finding: Awaitable[TaskView]
    with call.gateway.open_stream(call.identity):
        if params.request_state:
            finding = no_tasks.resume(call, params)
        else:
            admission = await _admission(call, spec, params)
            if may_stop:
                admission = await stopping.marked(call, spec, admission)
            finding = call.gateway.start(call.identity, admission, content=False)
        if not may_stop:
            return await no_tasks.outcome(call, params, await finding)
        async with stopping.cancel_if_stopped(call, finding) as view:
            return await no_tasks.outcome(call, params, view)


def _check_headers(call: Call, spec: TaskSpec, params: CallToolRequestParams) -> None:
    """The SDK would do this before it knows the caller, and so tell anybody of a tool that needs scopes."""
    http = call.request.request
    # Few schemas ask for a header, and searching the text is much quicker than walking the schema.
    if call.is_modern and http is not None and X_MCP_HEADER_KEY in repr(spec.input_schema):
        rejection = validate_mcp_param_headers(for_hosts(spec.input_schema), params.arguments or {}, http.headers)
        if rejection:
            raise MCPError(code=rejection.code, message=rejection.message)


async def _admission(call: Call, spec: TaskSpec, params: CallToolRequestParams) -> Admission:
    key = _idempotency_key(spec, params)
    arguments = dict(params.arguments or {})
    if not _is_own_parameter(spec):
        arguments.pop(additions.KEY_ARGUMENT, None)
    conversation_id = None
    if spec.conversational:
        conversation_id = await conversations.named(call, _given(arguments.pop(additions.CONVERSATION_ARGUMENT, None)))
    blocks = _given(arguments.pop(additions.FILES_ARGUMENT, None)) if messages.takes_files(spec) else None
    files = await messages.read_files(blocks)
    if files and (name := message_parameter(spec.input_schema)):
        arguments.setdefault(name, "")
    questions = forms.missing_arguments(spec, arguments)
    if questions and elicit.shows_forms(call):
        arguments |= await _ask_first(call, questions, params)
    return Admission(spec.name, arguments, messages.message_for(spec, arguments, files), conversation_id, key)


def _given(argument: object) -> object:
    """None for the words that models write to mean no value. As an idempotency key, one would join unrelated calls."""
    is_blank = isinstance(argument, str) and argument.strip().lower() in ("", "null", "none", "undefined")
    return None if is_blank else argument


def _idempotency_key(spec: TaskSpec, params: CallToolRequestParams) -> str | None:
    argument = None if _is_own_parameter(spec) else (params.arguments or {}).get(additions.KEY_ARGUMENT)
    key = _given(argument) or (params.meta or {}).get(IDEMPOTENCY_META)
    if not isinstance(key, str | None):
        raise InvalidInput(f"{additions.KEY_ARGUMENT} must be text.")
    return key or None


def _is_own_parameter(spec: TaskSpec) -> bool:
    return additions.KEY_ARGUMENT in spec.input_schema.get("properties", {})


async def _ask_first(call: Call, questions: list[Question], params: CallToolRequestParams) -> dict[str, Any]:
    """Asks the user for the arguments that were left out, before any task is started."""
    responses = params.input_responses or {}
    if call.is_modern and any(question.id not in responses for question in questions):
        raise _InputFirst(elicit.requests_for(call, questions))
    arguments = {}
    for question in questions:
        if call.is_modern:
            answer = forms.read_response(question, responses[question.id])
        else:
            answer = await elicit.ask(call, question) or Answer(declined=True)
        if answer.declined:
            raise InvalidInput("The user declined to give what the tool needs, so nothing was started.")
        fields = await checked_answer(question, answer.value, call.max_input_steps)
        arguments[question.id] = fields[question.id]
    return arguments
