"""Which questions a client can put to its user, and how one from before 2026 is asked in the middle of a request."""

import asyncio
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from mcp import MCPError
from mcp.shared.message import ServerMessageMetadata
from mcp_types import INVALID_REQUEST, ElicitRequest, ElicitResult

from durabridge.contract import Answer, InvalidInput, Question, Unavailable
from durabridge.gateway import checked_answer
from durabridge_mcp.server.call import Call
from durabridge_mcp.server.calls import forms
from durabridge_mcp.server.http import sessions
from durabridge_mcp.wire import RELATED_TASK_META

TRIES = 3


def shows_forms(call: Call) -> bool:
    return "form" in _modes(call)


def requests_for(call: Call, questions: Iterable[Question], key: str = "") -> dict[str, Any]:
    """The elicitation requests by id, for those of the questions that this client can put."""
    requests = {question.id: _request_for(call, question, key) for question in questions}
    return {id: request for id, request in requests.items() if request}


async def ask(call: Call, question: Question, key: str = "") -> Answer | None:
    """Returns a valid answer, or None if the user has gone to answer on a page. It asks again after a wrong one."""
    shown = question
    tries = 0
    while True:
        tries += 1
        request = requests_for(call, [shown], key)[question.id]
        if call.request.method == "tasks/result":
            request["params"]["_meta"] = {RELATED_TASK_META: {"taskId": key}}
        try:
            response = await _unless_closed(call, request, key, question.id)
            if forms.is_visit(question, response):
                return None
            answer = forms.read_response(question, response)
            if answer.declined:
                return answer
            return Answer(await checked_answer(question, answer.value, call.max_input_steps))
        except InvalidInput as error:
            if tries == TRIES:
                raise
            shown = replace(question, prompt=f"{question.prompt}\n\n{error}")


def _modes(call: Call) -> set[str]:
    session = call.request.session
    if not call.is_modern and not session.can_send_request:
        return sessions.session_modes(call.scope) if call.scope else set()
    capability = session.client_capabilities and session.client_capabilities.elicitation
    return sessions.declared_modes(capability and capability.model_dump(exclude_none=True))


def _request_for(call: Call, question: Question, key: str) -> dict[str, Any] | None:
    # A sign-in goes to the task's own page, which knows who visits it and takes the answer when the user is done.
    # A link to the sign-in itself would tell us only that the user agreed to open it.
    if question.auth and "url" in _modes(call) and (page := call.page_of(key)):
        params = {"mode": "url", "message": question.prompt, "url": page}
        if not call.is_modern:
            params["elicitationId"] = f"{key}:{question.id}"
        return {"method": "elicitation/create", "params": params}
    # A client that follows tasks finds their questions in them, whatever it has declared.
    takes_forms = shows_forms(call) or (call.has_extension and call.request.method != "tools/call")
    return forms.elicitation(question) if takes_forms and forms.can_hold(question) else None


async def _unless_closed(call: Call, request: dict[str, Any], key: str, question_id: str) -> Any:
    sending = asyncio.create_task(_send(call, request, key, question_id))
    closing = asyncio.create_task(call.gateway.closed.wait())
    try:
        await asyncio.wait([sending, closing], return_when=asyncio.FIRST_COMPLETED)
        if not sending.done():
            raise Unavailable("The server is stopping. Call again.")
        return sending.result()
    finally:
        sending.cancel()
        closing.cancel()


async def _send(call: Call, request: dict[str, Any], key: str, question_id: str) -> Any:
    session = call.request.session
    if session.can_send_request:
        related = ServerMessageMetadata(related_request_id=call.request.request_id)
        return await session.send_request(ElicitRequest.model_validate(request), ElicitResult, metadata=related)
    channel = call.scope and call.scope.get(sessions.CHANNEL)
    if not channel:
        raise MCPError(code=INVALID_REQUEST, message="A question needs a request that accepts text/event-stream.")
    match await channel.request(request, key, question_id):
        case {"result": result}:
            return result
        case {"error": {"code": int(code), "message": str(message)}}:
            raise MCPError(code=code, message=f"The client could not ask its user: {message[:300]!a}")
    raise MCPError(code=INVALID_REQUEST, message="The client could not ask its user.")
