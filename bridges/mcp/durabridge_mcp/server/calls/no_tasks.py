"""For clients that know nothing of tasks: wait a while, then tell the model which tools pick the task up."""

import json
from typing import Any
from urllib.parse import quote

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, CallToolRequestParams

from durabridge.contract import Question
from durabridge.gateway import TaskView
from durabridge_mcp.additions import ANSWER_TOOL, WAIT_TOOL
from durabridge_mcp.server import results
from durabridge_mcp.server.call import Call
from durabridge_mcp.server.calls import elicit, forms, request_state
from durabridge_mcp.server.calls.waiting import wait_inline
from durabridge_mcp.server.catalogue import conversations


async def outcome(call: Call, params: CallToolRequestParams, view: TaskView) -> dict[str, Any]:
    """The task's result if it comes in time, or else a result that says what to do next."""
    responses = params.input_responses or {}
    visiting = {it.id for it in view.status.questions if forms.is_visit(it, responses.get(it.id))}
    view = await wait_inline(call, view.key, call.wait_limits, visiting)
    status = view.status
    if status.internal:
        raise MCPError(code=INTERNAL_ERROR, message=status.text)
    if status.state.is_terminal:
        return await results.tool_result(call, view)
    questions = [it for it in status.questions if it.id not in visiting]
    requests = call.is_modern and elicit.requests_for(call, questions, view.key)
    if requests:
        state = await request_state.seal(view, params)
        return {"resultType": "input_required", "inputRequests": requests, "requestState": state}
    return conversations.with_id(_not_yet(call, view), view)


async def resume(call: Call, params: CallToolRequestParams) -> TaskView:
    """Serves a repeated call, which has the user's answers and the `requestState` that names its task."""
    view = await request_state.unseal(call, params)
    await call.gateway.answer(call.identity, view.key, forms.read_responses(view, params.input_responses or {}))
    return view


def where_to_answer(call: Call, key: str, question: Question) -> str:
    if page := call.page_of(key):
        return f"in a browser, at {page}"
    if control := call.url_of("Control"):
        what = '{"approved": true} or {"approved": false}' if question.approval else "the answer"
        return f"by posting {what} to {control}/{key}/questions/{quote(question.id, safe='')}"
    with_forms = "in a client that can show forms (MCP elicitation), or " if forms.can_hold(question) else ""
    return f"{with_forms}over the control bridge of a server on the same store"


def _not_yet(call: Call, view: TaskView) -> dict[str, Any]:
    key = view.key
    steps = []
    questions = [
        {"id": it.id, "prompt": it.prompt, "schema": it.schema}
        for it in view.status.questions
        if not it.approval and forms.can_hold(it)
    ]
    if questions:
        steps.append(
            f'Ask the user, then call {ANSWER_TOOL} with task_id "{key}" and the answers by id. '
            f"The questions: {json.dumps(questions, ensure_ascii=False)}"
        )
    steps += [_advice(call, key, it) for it in view.status.questions if it.approval or it.auth]
    if not questions:
        steps.append(f'{"Then call" if steps else "Call"} {WAIT_TOOL} with task_id "{key}" for the result.')
    progress = f" ({view.status.text})" if view.status.text else ""
    advice = " ".join(steps)
    text = f"Task {key} is not finished yet{progress}. It goes on by itself, so do not start it again. {advice}"
    return results.text_result(call, text, results.stand_in(view, advice, questions=questions))


def _advice(call: Call, key: str, question: Question) -> str:
    prompt = json.dumps(question.prompt, ensure_ascii=False)
    where = where_to_answer(call, key, question)
    if question.approval:
        return f"A person must approve or deny this, and no tool can: {prompt}. Tell the user to decide it {where}."
    then = f'When they have, answer "{forms.SIGNED_IN}".' if forms.can_hold(question) else f"They must answer {where}."
    return f"The user must sign in: {prompt}. Never ask them for credentials. {then}"
