"""For clients that know nothing of tasks: wait a while, then tell the model which tools pick the task up."""

import json
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import quote

from mcp import MCPError
from mcp_types import INTERNAL_ERROR, CallToolRequestParams
from pydantic import BaseModel, Field, ValidationError

from durabridge.contract import Answer, InvalidInput, Query, WrongState
from durabridge.gateway import TaskView, decode_cursor, encode_cursor
from durabridge_mcp import elicit, forms, results
from durabridge_mcp.call import Call
from durabridge_mcp.waiting import wait_inline

WAIT: Final = "wait_for_durable_task"
ANSWER: Final = "answer_durable_task"


async def outcome(call: Call, key: str) -> dict[str, Any]:
    """The task's result if it comes in time, or else a result that says what to do next."""
    view = await wait_inline(call, key, call.inline_seconds)
    status = view.status
    if status.internal:
        raise MCPError(code=INTERNAL_ERROR, message=status.text)
    if status.state.is_terminal:
        return results.tool_result(call, view)
    if status.questions and call.is_modern and elicit.is_possible(call):
        requests = forms.input_requests(status.questions)
        return {"resultType": "input_required", "inputRequests": requests, "requestState": key}
    return _not_yet(call, view)


async def resume(call: Call, params: CallToolRequestParams) -> dict[str, Any]:
    """The same call again, with the user's answers and the `requestState` that names its task."""
    view = await call.gateway.get(call.identity, params.request_state or "", content=False)
    await call.gateway.answer(call.identity, view.key, forms.read_responses(view, params.input_responses or {}))
    return await outcome(call, view.key)


def _not_yet(call: Call, view: TaskView) -> dict[str, Any]:
    key, steps = view.key, []
    questions = [
        {"id": it.id, "prompt": it.prompt, "schema": it.schema} for it in view.status.questions if not it.approval
    ]
    if questions:
        steps.append(
            f'Ask the user, then call {ANSWER} with task_id "{key}" and the answers by id. '
            f"The questions: {json.dumps(questions, ensure_ascii=False)}"
        )
    steps += [
        f"A person must approve or deny this, and no tool can: {json.dumps(it.prompt, ensure_ascii=False)}. "
        f"Tell the user to decide it {_where_to_decide(call, key, it.id)}."
        for it in view.status.questions
        if it.approval
    ]
    if not questions:
        steps.append(f'{"Then call" if steps else "Call"} {WAIT} with task_id "{key}" for the result.')
    progress = f" ({view.status.text})" if view.status.text else ""
    text = (
        f"Task {key} is not finished yet{progress}. It goes on by itself, so do not start it again. {' '.join(steps)}"
    )
    return results.text_result(call, text, results.stand_in(view, " ".join(steps), questions=questions))


def _where_to_decide(call: Call, key: str, id: str) -> str:
    if console := call.url_of("Console"):
        return f"in a browser, at {console}#/tasks/{key}"
    if control := call.url_of("Control"):
        url = f"{control}/{key}/questions/{quote(id, safe='')}"
        return f'by posting {{"approved": true}} or {{"approved": false}} to {url}'
    return "in a client that can show forms (MCP elicitation), or over the control bridge of a server on the same store"


class _Task(BaseModel, extra="forbid"):
    task_id: str


class _Answers(_Task):
    answers: dict[str, Any] = Field(description="The user's answers, by the ids of the questions.")


class _Listing(BaseModel, extra="forbid"):
    cursor: str | None = Field(default=None, description="From an earlier call, for older tasks.")


async def _wait(call: Call, asked: _Task) -> dict[str, Any]:
    """Wait a while for a task that another tool started. Gives its result, or says what to do next."""
    return await outcome(call, asked.task_id)


async def _answer(call: Call, asked: _Answers) -> dict[str, Any]:
    """Pass on the user's answers to a task's questions, and wait a while for it. This cannot approve anything."""
    view = await call.gateway.get(call.identity, asked.task_id, content=False)
    questions = {question.id: question for question in view.status.questions}
    for id in asked.answers.keys() & questions.keys():
        if questions[id].approval:
            raise InvalidInput(
                f"{id!r} is an approval. A person must decide it {_where_to_decide(call, view.key, id)}."
            )
    # Only what was checked above: an approval may have opened since.
    answers = {id: Answer(value) for id, value in asked.answers.items() if id in questions}
    if not await call.gateway.answer(call.identity, view.key, answers):
        raise InvalidInput(f"No question with such an id is open. Open now: {', '.join(questions) or 'none'}.")
    return await outcome(call, view.key)


async def _cancel(call: Call, asked: _Task) -> dict[str, Any]:
    """Cancel a task."""
    try:
        view = await call.gateway.cancel_and_wait(call.identity, asked.task_id)
    except WrongState as error:
        return results.text_result(call, str(error))
    state = view.status.state if view.status.state.is_terminal else "stopping, and has not stopped yet"
    return results.text_result(call, f"The task is {state}.")


async def _list(call: Call, asked: _Listing) -> dict[str, Any]:
    """List your tasks, newest first. Use it to find one whose id you have lost."""
    page = await call.gateway.list(call.identity, Query(before=decode_cursor(asked.cursor), limit=20))
    tasks = [
        {
            "taskId": it.key,
            "tool": it.name,
            "state": it.status.state.value,
            "statusMessage": it.status.text,
            "createdAt": results.timestamp(it.created_at),
        }
        for it in page.items
    ]
    listing = {"tasks": tasks, "cursor": encode_cursor(page.next)}
    return results.text_result(call, json.dumps(listing, ensure_ascii=False), listing)


@dataclass(frozen=True, slots=True)
class Helper:
    arguments: type[BaseModel]
    serve: Callable[[Call, Any], Awaitable[dict[str, Any]]]
    read_only: bool

    def describe(self, name: str) -> dict[str, Any]:
        return {
            "name": name,
            "description": self.serve.__doc__,
            "inputSchema": self.arguments.model_json_schema() | {"title": name},
            "annotations": {"readOnlyHint": self.read_only},
        }

    async def call(self, call: Call, arguments: dict[str, Any]) -> dict[str, Any]:
        try:
            asked = self.arguments.model_validate(arguments)
        except ValidationError as error:
            raise InvalidInput("; ".join(f"{it['loc'][0]}: {it['msg']}" for it in error.errors())) from None
        return await self.serve(call, asked)


HELPERS: Final = {
    WAIT: Helper(_Task, _wait, read_only=True),
    "list_durable_tasks": Helper(_Listing, _list, read_only=True),
    ANSWER: Helper(_Answers, _answer, read_only=False),
    "cancel_durable_task": Helper(_Task, _cancel, read_only=False),
}
