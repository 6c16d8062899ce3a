"""The user's own code in a workflow's nodes and in custom agents. Each run of one is recorded as a tool call is."""

import asyncio
import json
import re
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from functools import partial
from typing import Any, Final

from google.adk.agents import BaseAgent, Context, InvocationContext, LlmAgent
from google.adk.events import Event
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.adk.workflow import START, BaseNode, JoinNode, Workflow
from google.genai import types
from pydantic_core import to_jsonable_python

from durabridge import TaskError
from durabridge_adapters.adk.callbacks import recorded_callbacks
from durabridge_adapters.adk.effects import EffectRecorder, Effects
from durabridge_adapters.adk.survey import is_custom_leaf
from durabridge_adapters.agents import ToolAnswer, Turn
from durabridge_adapters.agents.wrapping import stand_in

Events = AsyncGenerator[Event, None]
Record = Callable[[Callable[[], Awaitable[Effects]]], Awaitable[Effects]]

_JSON_TYPES: Final = {bool: "boolean", int: "integer", float: "number", str: "string", list: "array", dict: "object"}
_REJECTED: Final = {"error": "This tool call is rejected."}  # the output that ADK gives such a node


def durable_node(turn: Turn, node: BaseNode, within_tool: str | None = None) -> BaseNode:
    if node is START or isinstance(node, JoinNode):
        return node
    if isinstance(node, Workflow):
        graph = node.graph and stand_in(node.graph, nodes=[durable_node(turn, it) for it in node.graph.nodes])
        return stand_in(node, graph=graph)
    if not isinstance(node, BaseAgent):
        return stand_in(node, run=partial(_run_node, turn, node, is_the_tool=node.name == within_tool))
    clone = node.clone()
    clone.parent_agent = node.parent_agent
    _make_durable(turn, node, clone)
    return clone


async def confirmed(
    turn: Turn, tool: str, arguments: Mapping[str, Any], call_id: str, request: ToolConfirmation
) -> ToolConfirmation:
    """Asks for approval. If the request has a payload, the client fills that in first, so the approver can see it."""
    prompt, payload = request.hint or None, request.payload
    if payload and isinstance(payload, dict):
        fields = {name: _schema_like(example) for name, example in payload.items()}
        form = {"type": "object", "properties": fields, "additionalProperties": False}
        payload = payload | await turn.ask(prompt or f"Details for {tool}?", form, about=call_id)
        prompt = f"Allow {tool} with {json.dumps(payload, ensure_ascii=False)}?"
    await turn.approve(tool, arguments, call_id=call_id, prompt=prompt)
    return ToolConfirmation(hint=request.hint, confirmed=True, payload=payload)


async def _run_node(turn: Turn, node: BaseNode, *, is_the_tool: bool, ctx: Context, node_input: Any) -> Events:
    """Runs a node as a tool call, and asks its questions.

    In ADK, a node ends when it asks for input. It then runs again with the answer, or the answer becomes its output.
    """
    call_id = re.sub("@[^/]*", "", ctx.node_path)  # the numbers in it depend on which of parallel runs came first
    arguments = {"input": _shown(node_input)}
    record: Record = partial(turn.tool, node.name, arguments, returns=Effects, call_id=call_id)
    # Neither a tool's own node nor the loop around a parallel worker is a second call of that name.
    if is_the_tool or getattr(node, "parallel_worker", hasattr(node, "max_parallel_workers")):
        record = partial(turn.step, node.name, about=(arguments, call_id), returns=Effects)
    elif node.name in turn.rules.approvers:
        ctx.tool_confirmation = ToolConfirmation(confirmed=True)

    while True:
        requests: list[types.FunctionCall] = []
        events = _recorded(
            record, EffectRecorder(ctx, partial(durable_node, turn)), node.run(ctx=ctx, node_input=node_input)
        )
        try:
            async with aclosing(events):
                async for event in events:
                    if asked := [it for it in event.get_function_calls() if it.name == "adk_request_input"]:
                        requests += asked
                    else:
                        yield event
        except ToolAnswer as answer:
            if answer.is_error:
                raise TaskError(f"{node.name}: {answer.text}") from None
            yield Event(output=answer.text)
        if not requests:
            return
        for request in requests:
            details, id = request.args or {}, request.id or ""
            if id.startswith("wf_tool_confirmation:"):
                arguments, form = details["payload"]["args"], details["payload"].get("confirmation_payload")
                wanted = ToolConfirmation(hint=details["message"], payload=form)
                try:
                    ctx.tool_confirmation = await confirmed(turn, node.name, arguments, call_id, wanted)
                except ToolAnswer:
                    yield Event(output=_REJECTED)
                    return
                record = partial(turn.tool, node.name, arguments, returns=Effects, call_id=call_id)
            else:
                ctx.resume_inputs[id] = await _ask(turn, details, about=(arguments, call_id))
        if not node.rerun_on_resume:
            answers = {it.id: ctx.resume_inputs[it.id or ""] for it in requests}
            yield Event(output=answers if len(answers) > 1 else answers.popitem()[1])
            return


async def _ask(turn: Turn, request: Mapping[str, Any], about: Any) -> Any:
    prompt = request.get("message") or "The agent needs your input."
    if request.get("payload") is not None:
        prompt += f"\n{json.dumps(_shown(request['payload']), ensure_ascii=False)}"
    return await turn.ask(prompt, request.get("response_schema") or str, about=about)


def _make_durable(turn: Turn, original: BaseAgent, clone: BaseAgent) -> None:
    """Wraps the callbacks and custom agents of a cloned tree. The plugin handles models and tools.

    A custom agent that has sub-agents is not recorded. It only directs them, so it runs again in a replay.
    """
    vars(clone).update(recorded_callbacks(turn, clone))
    if isinstance(clone, LlmAgent):
        clone.tools = [_kept_open(it) if isinstance(it, BaseToolset) else it for it in clone.tools]
    elif is_custom_leaf(clone):
        vars(clone)["run_async"] = partial(_run_agent, turn, clone.name, clone.run_async)
    for before, after in zip(original.sub_agents, clone.sub_agents, strict=True):
        vars(clone).update({name: after for name, value in vars(original).items() if value is before})
        _make_durable(turn, before, after)


def _kept_open(toolset: BaseToolset) -> BaseToolset:
    """Ignores `close`, which an `AgentTool` calls after each use, while other turns may still need the toolset."""

    async def close() -> None:
        pass

    return stand_in(toolset, close=close, get_tools=toolset.get_tools, process_llm_request=toolset.process_llm_request)


async def _run_agent(
    turn: Turn, name: str, run: Callable[[InvocationContext], Events], parent_context: InvocationContext
) -> Events:
    recorder = EffectRecorder(Context(parent_context), partial(durable_node, turn), is_agent=True)
    record = partial(turn.tool, name, {}, returns=Effects, call_id=parent_context.branch or "")
    try:
        async with aclosing(_recorded(record, recorder, run(parent_context))) as events:
            async for event in events:
                yield event
    except ToolAnswer as answer:
        if answer.is_error:
            raise TaskError(f"{name}: {answer.text}") from None


async def _recorded(record: Record, recorder: EffectRecorder, source: Events) -> Events:
    """Runs an event source as a step, and yields its events.

    A step cannot yield, so it runs in its own asyncio task, hands each event over, and waits until ADK has taken it.
    """
    handed: asyncio.Queue[Event | None] = asyncio.Queue()

    async def run() -> Effects:
        with recorder:
            async with aclosing(source):
                async for event in source:
                    recorder.note(event)
                    handed.put_nowait(event)
                    await handed.join()
        return recorder.effects()

    step = asyncio.ensure_future(record(run))
    step.add_done_callback(lambda _: handed.put_nowait(None))
    try:
        while event := await handed.get():
            yield event
            handed.task_done()
    finally:
        step.cancel()
        await asyncio.wait([step])
    async for event in recorder.restore(step.result()):
        yield event


def _schema_like(example: Any) -> dict[str, Any]:
    kind = _JSON_TYPES.get(type(example))
    return {"type": kind, "default": example} if kind else {}


def _shown(value: Any) -> Any:
    if isinstance(value, types.Content):
        return "\n".join(part.text for part in value.parts or () if part.text)
    return to_jsonable_python(value, bytes_mode="base64", fallback=lambda it: type(it).__name__)
