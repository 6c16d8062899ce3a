"""The scripted provider's `/v1/responses`. A request is put into the form of a chat, so the same scripts answer it.

A script can also call the API's own kinds of tool: ("shell", command), ("apply_patch", path, diff), a custom tool with
its text, and a hosted MCP server by its label, with the name of a tool and its arguments, which asks for approval.
"""

import itertools
import json
import re
import uuid

from starlette.responses import JSONResponse, StreamingResponse

from tests.adapters.provider import INPUT_TOKENS, OUTPUT_TOKENS, THOUGHT

USAGE = {
    "input_tokens": INPUT_TOKENS,
    "output_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
    "input_tokens_details": {"cached_tokens": 0, "cache_write_tokens": 0},
    "output_tokens_details": {"reasoning_tokens": 5},
}
PARAMETERS = {"shell": ["command"], "apply_patch": ["path", "diff"], "custom": ["input"], "mcp": ["tool", "arguments"]}


def add_to(provider):
    """`provider.breaks` has the error codes with which the next streams of a label fail after their text."""

    async def respond(request):
        body = await request.json()
        kinds = {_name(tool): tool["type"] for tool in body.get("tools") or []}
        label, text, tool_calls = provider.answer(_as_chat(body))
        if failure := await provider.arrive(label, body):
            return failure
        thought = {"summary": [{"type": "summary_text", "text": THOUGHT}], "encrypted_content": f"sealed {label}"}
        output = [_item("reasoning", **thought)]
        if text:
            content = [{"type": "output_text", "text": text, "annotations": []}]
            output.append(_item("message", role="assistant", status="completed", content=content))
        output += [_call(kinds[it["function"]["name"]], it) for it in tool_calls]
        response = _item("response", object="response", created_at=1_800_000_000, model=body["model"])
        response |= {"status": "completed", "output": output, "usage": USAGE}
        response |= {"tools": [], "tool_choice": "auto", "parallel_tool_calls": True}
        if not body.get("stream"):
            return JSONResponse(response)
        return StreamingResponse(_stream(provider, label, response), media_type="text/event-stream")

    provider.breaks = {}
    provider.asgi.add_route("/v1/responses", respond, methods=["POST"])


async def _stream(provider, label, response):
    numbers = itertools.count()

    def event(kind, **fields):
        data = {"type": f"response.{kind}", "sequence_number": next(numbers), **fields}
        return f"event: {data['type']}\ndata: {json.dumps(data)}\n\n"

    begun = response | {"status": "in_progress", "output": [], "usage": None}
    yield event("created", response=begun)
    for index, item in enumerate(response["output"]):
        at = {"item_id": item["id"], "output_index": index}
        emptied = {name: type(item[name])() for name in ("summary", "content", "arguments") if name in item}
        yield event("output_item.added", output_index=index, item=item | emptied)
        if item["type"] == "reasoning":
            [part], at = item["summary"], at | {"summary_index": 0}
            yield event("reasoning_summary_part.added", **at, part=part | {"text": ""})
            yield event("reasoning_summary_text.delta", **at, delta=THOUGHT)
            yield event("reasoning_summary_text.done", **at, text=THOUGHT)
            yield event("reasoning_summary_part.done", **at, part=part)
        elif item["type"] == "message":
            [part], at = item["content"], at | {"content_index": 0}
            yield event("content_part.added", **at, part=part | {"text": ""})
            for word in re.findall(r"\S+\s*", part["text"]):
                yield event("output_text.delta", **at, delta=word, logprobs=[])
                await provider.go_past(f"{label} midway")
            yield event("output_text.done", **at, text=part["text"], logprobs=[])
            yield event("content_part.done", **at, part=part)
        elif item["type"] == "function_call":
            yield event("function_call_arguments.delta", **at, delta=item["arguments"])
            yield event("function_call_arguments.done", **at, name=item["name"], arguments=item["arguments"])
        yield event("output_item.done", output_index=index, item=item)
    if provider.breaks.get(label):
        error = {"code": provider.breaks[label].pop(0), "message": "PRIVATE PROVIDER TEXT"}
        yield event("failed", response=begun | {"status": "failed", "error": error})
    else:
        yield event("completed", response=response)


def _item(kind, **fields):
    prefix = {"reasoning": "rs", "message": "msg", "function_call": "fc", "response": "resp"}.get(kind, "item")
    return {"type": kind, "id": f"{prefix}_{uuid.uuid4().hex}", **fields}


def _name(tool):
    return tool.get("server_label") or tool.get("name") or tool["type"].removesuffix("_call")


def _call(kind, call):
    name, arguments = call["function"]["name"], json.loads(call["function"]["arguments"])
    common = {"call_id": call["id"], "status": "completed"}
    if kind == "shell":
        return _item("shell_call", **common, action={"commands": [arguments["command"]]})
    if kind == "apply_patch":
        return _item("apply_patch_call", **common, operation={"type": "create_file", **arguments})
    if kind == "custom":
        return _item("custom_tool_call", **common, name=name, **arguments)
    if kind == "mcp":
        asked = {"name": arguments["tool"], "arguments": json.dumps(arguments["arguments"])}
        return _item("mcp_approval_request", server_label=name, **asked)
    return _item("function_call", **common, **call["function"])


def _as_chat(body):
    items = body["input"] if isinstance(body["input"], list) else [{"role": "user", "content": body["input"]}]
    messages = [{"role": "system", "content": body.get("instructions")}]
    for message in filter(None, map(_as_message, items)):
        if "tool_calls" in message and "tool_calls" in messages[-1]:
            messages[-1]["tool_calls"] += message["tool_calls"]
        else:
            messages.append(message)
    tools = []
    for tool in body.get("tools") or []:
        parameters = tool.get("parameters") or {"properties": dict.fromkeys(PARAMETERS.get(tool["type"], ()))}
        tools.append({"function": {"name": _name(tool), "parameters": parameters}})
    is_typed = ((body.get("text") or {}).get("format") or {}).get("type") == "json_schema"
    return {"messages": messages, "tools": tools, "response_format": is_typed}


def _as_message(item):
    kind = item.get("type", "message")
    if kind == "message":
        return item
    if kind.endswith("_call") or kind == "mcp_approval_request":
        call = {"id": item.get("call_id") or item["id"], "function": {"name": _name(item)}}
        return {"role": "assistant", "tool_calls": [call]}
    if kind.endswith("_output"):
        output = json.dumps(item["output"]) if kind == "shell_call_output" else item.get("output")
        return {"role": "tool", "tool_call_id": item["call_id"], "content": output}
    if kind == "mcp_approval_response":
        decision = "<approved>" if item["approve"] else item.get("reason")
        return {"role": "tool", "tool_call_id": item["approval_request_id"], "content": decision}
    return None
