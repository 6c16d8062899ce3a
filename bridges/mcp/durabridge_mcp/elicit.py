"""Puts a form to a client from before 2026, in the middle of one of its requests."""

from dataclasses import replace
from typing import Any

from mcp import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types import INVALID_REQUEST, ElicitRequest, ElicitResult, ErrorData

from durabridge.contract import Answer, InvalidInput, Question
from durabridge.gateway import fit
from durabridge_mcp import forms, sessions
from durabridge_mcp.call import Call
from durabridge_mcp.wire import RELATED_TASK_META

TRIES = 3


def is_possible(call: Call) -> bool:
    """Whether this client can show a form, in the way of its protocol version."""
    session, http = call.request.session, call.request.request
    if not call.is_modern and not session.can_send_request:
        return http is not None and sessions.can_elicit(http.scope)
    capabilities = session.client_capabilities
    asks = capabilities and capabilities.elicitation
    return sessions.shows_forms(asks and asks.model_dump(exclude_none=True))


async def ask(call: Call, question: Question, key: str = "") -> Answer:
    """An answer that fits. One that does not is asked for again, with the reason."""
    shown, tries = question, 0
    while True:
        request = forms.elicitation(shown)
        if call.request.method == "tasks/result":
            request["params"]["_meta"] = {RELATED_TASK_META: {"taskId": key}}
        try:
            answer = forms.read_response(question, await _send(call, request, key, question.id))
            return answer if answer.declined else Answer(fit(question, answer.value))
        except InvalidInput as error:
            if (tries := tries + 1) == TRIES:
                raise
            shown = replace(question, prompt=f"{question.prompt}\n\n{error}")


async def _send(call: Call, request: dict[str, Any], key: str, question_id: str) -> Any:
    session, http = call.request.session, call.request.request
    if session.can_send_request:
        related = ServerMessageMetadata(related_request_id=call.request.request_id)
        return await session.send_request(ElicitRequest.model_validate(request), ElicitResult, metadata=related)
    if http is None or sessions.CHANNEL not in http.scope:
        raise MCPError(code=INVALID_REQUEST, message="A question needs a request that accepts text/event-stream.")
    response = await http.scope[sessions.CHANNEL].request(request, key, question_id)
    if "error" in response:
        raise MCPError.from_error_data(ErrorData.model_validate(response["error"]))
    return response["result"]
