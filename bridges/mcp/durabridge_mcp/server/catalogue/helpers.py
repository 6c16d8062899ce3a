"""The helper tools, with which a client that does not support tasks can wait for, answer, list and cancel them."""

import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from mcp_types import CallToolRequestParams

from durabridge.contract import Answer, Hints, InvalidInput, Query, Schema, TaskSpec, WrongState
from durabridge.gateway import TaskView, checked_arguments, decode_cursor, encode_cursor
from durabridge_mcp import additions
from durabridge_mcp.server import results
from durabridge_mcp.server.call import Call
from durabridge_mcp.server.calls import forms, no_tasks

TaskOrResult: TypeAlias = TaskView | dict[str, Any]
"""A task to wait for, or the tool's result."""

_TASK_ID: Final = {"type": "string", "description": "From the result of the tool that started the task."}
_ANSWERS: Final = {"type": "object", "description": "The user's answers, by the ids of the questions."}
_CURSOR: Final = {"type": "string", "default": "", "description": "From an earlier call, for older tasks."}


@dataclass(frozen=True, slots=True)
class Helper:
    spec: TaskSpec
    serve: Callable[..., Awaitable[TaskOrResult]]

    async def call(self, call: Call, params: CallToolRequestParams) -> dict[str, Any]:
        with call.gateway.open_stream(call.identity):
            if params.request_state:
                found: TaskOrResult = await no_tasks.resume(call, params)
            else:
                arguments = await checked_arguments(self.spec, params.arguments or {}, call.max_input_steps)
                found = await self.serve(call, **arguments)
            return await no_tasks.outcome(call, params, found) if isinstance(found, TaskView) else found


async def _wait(call: Call, task_id: str) -> TaskOrResult:
    return await call.gateway.get(call.identity, task_id, content=False)


async def _answer(call: Call, task_id: str, answers: Mapping[str, Any]) -> TaskOrResult:
    view = await call.gateway.get(call.identity, task_id, content=False)
    answered = [question for question in view.status.questions if question.id in answers]
    for question in answered:
        where = no_tasks.where_to_answer(call, view.key, question)
        if question.approval:
            raise InvalidInput(f"{question.id!r} is an approval. A person must decide it {where}.")
        if not forms.can_hold(question):
            raise InvalidInput(f"{question.id!r} is a sign-in. The user must answer it {where}.")
    # Only the questions checked above are answered, because an approval may have opened since.
    if not await call.gateway.answer(call.identity, view.key, {it.id: Answer(answers[it.id]) for it in answered}):
        ids = ", ".join(question.id for question in view.status.questions)
        raise InvalidInput(f"No question with such an id is open. Open now: {ids or 'none'}.")
    return view


async def _cancel(call: Call, task_id: str) -> TaskOrResult:
    try:
        view = await call.gateway.cancel_and_wait(call.identity, task_id)
    except WrongState as error:
        return results.text_result(call, str(error))
    state = view.status.state if view.status.state.is_terminal else "stopping, and has not stopped yet"
    return results.text_result(call, f"The task is {state}.")


async def _list(call: Call, cursor: str = "") -> TaskOrResult:
    page = await call.gateway.list(call.identity, Query(before=decode_cursor(cursor), limit=20))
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


def _helper(
    serve: Callable[..., Awaitable[TaskOrResult]], name: str, description: str, *, read_only: bool, **parameters: Schema
) -> Helper:
    schema: Schema = {"type": "object", "properties": parameters, "additionalProperties": False}
    if required := [name for name, parameter in parameters.items() if "default" not in parameter]:
        schema["required"] = required
    return Helper(TaskSpec(name, description, schema, hints=Hints(read_only=read_only)), serve)


_ALL: Final = (
    _helper(
        _wait,
        additions.WAIT_TOOL,
        "Wait a while for a task that another tool started. Gives its result, or says what to do next.",
        read_only=True,
        task_id=_TASK_ID,
    ),
    _helper(
        _list,
        additions.LIST_TOOL,
        "List your tasks, newest first. Use it to find one whose id you have lost.",
        read_only=True,
        cursor=_CURSOR,
    ),
    _helper(
        _answer,
        additions.ANSWER_TOOL,
        "Pass on the user's answers to a task's questions, and wait a while for it. This cannot approve anything.",
        read_only=False,
        task_id=_TASK_ID,
        answers=_ANSWERS,
    ),
    _helper(_cancel, additions.CANCEL_TOOL, "Cancel a task.", read_only=False, task_id=_TASK_ID),
)
HELPERS: Final = {helper.spec.name: helper for helper in _ALL}
