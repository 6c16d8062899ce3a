"""A scripted OpenAI-compatible server, which also stands behind the agents' tools.

It keeps no state about a conversation. Its reply follows from the request alone, so a repeated call gets the same one,
with fresh ids as from a real provider.
"""

import asyncio
import json
import re
import uuid
from collections import Counter
from dataclasses import dataclass, field

from starlette.applications import Starlette
from starlette.responses import JSONResponse, PlainTextResponse, StreamingResponse
from starlette.routing import Route

from tests.support import Gate

INPUT_TOKENS, OUTPUT_TOKENS = 100, 20
THOUGHT = "PRIVATE THOUGHT"


@dataclass
class Reply:
    """`{results}` stands for the turn's tool results. A call is a tool's name and its arguments."""

    text: str = ""
    calls: list = field(default_factory=list)
    output: dict | None = None


def calls(*calls, text=""):
    return Reply(text, list(calls))


class Provider:
    """What it sees has a label: "desk hello 2" is the desk's second call on "hello", and "track A-1" a tool's."""

    def __init__(self):
        self.seen = Counter()
        self.requests = {}  # the latest with each label
        self.failures = {}  # the statuses with which the next calls of a label are answered
        self._scripts = {}
        self._gates = {}
        self._all_gates = []
        self.asgi = Starlette(
            routes=[
                Route("/v1/chat/completions", self._complete, methods=["POST"]),
                Route("/tools/{name}", self._use_tool, methods=["POST"]),
            ]
        )

    def script(self, role, said, *replies):
        """The replies of the agent with this role, once a user's message ends with `said`."""
        self._scripts[role, said] = [Reply(it) if isinstance(it, str) else it for it in replies]

    def hold(self, label):
        """Holds the next call with this label. With " midway" after it, a stream is held after its first word."""
        self._all_gates.append(gate := Gate())
        self._gates[label] = gate
        return gate

    def release_all(self):
        for gate in self._all_gates:
            gate.open()

    async def go_past(self, label):
        if gate := self._gates.pop(label, None):
            await gate()

    async def arrive(self, label, body):
        self.seen[label] += 1
        self.requests[label] = body
        await self.go_past(label)
        if self.failures.get(label):
            error = {"error": {"message": "PRIVATE PROVIDER TEXT", "type": "error"}}
            return JSONResponse(error, self.failures[label].pop(0), {"Retry-After": "30"})
        return None

    async def _use_tool(self, request):
        arguments = await request.json()
        label = " ".join(map(str, [request.path_params["name"], *arguments]))
        return await self.arrive(label, arguments) or PlainTextResponse(f"<{label}>")

    async def _complete(self, request):
        body = await request.json()
        label, text, tool_calls = self.answer(body)
        if failure := await self.arrive(label, body):
            return failure
        head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": 1_800_000_000, "model": body["model"]}
        tokens = {"prompt_tokens": INPUT_TOKENS, "completion_tokens": OUTPUT_TOKENS}
        usage = tokens | {"total_tokens": INPUT_TOKENS + OUTPUT_TOKENS}
        finish = "tool_calls" if tool_calls else "stop"
        if not body.get("stream"):
            message = {"role": "assistant", "content": text or None, "reasoning_content": THOUGHT}
            choice = {"index": 0, "message": message | {"tool_calls": tool_calls or None}, "finish_reason": finish}
            return JSONResponse(head | {"object": "chat.completion", "choices": [choice], "usage": usage})

        def chunk(delta, finish=None, **more):
            choices = [] if delta is None else [{"index": 0, "delta": delta, "finish_reason": finish}]
            return f"data: {json.dumps(head | {'object': 'chat.completion.chunk', 'choices': choices} | more)}\n\n"

        async def stream():
            yield chunk({"role": "assistant", "reasoning_content": THOUGHT})
            for word in re.findall(r"\S+\s*", text):
                yield chunk({"content": word})
                await self.go_past(f"{label} midway")
                await asyncio.sleep(0)
            for index, call in enumerate(tool_calls):
                yield chunk({"tool_calls": [call | {"index": index}]})
            yield chunk({}, finish)
            if (body.get("stream_options") or {}).get("include_usage"):
                yield chunk(None, usage=usage)
            yield "data: [DONE]\n\n"

        return StreamingResponse(stream(), media_type="text/event-stream")

    def answer(self, body):
        messages = body["messages"]
        role = next(iter(re.findall(r"You are the (\w+)\. PRIVATE", json.dumps(messages))), None)
        index, said = next(
            (index, said)
            for index, message in reversed(list(enumerate(messages)))
            if message["role"] == "user"
            for said in map(str.strip, reversed(text_of(message).splitlines()))
            if (role, said) in self._scripts
        )
        tools = {it["function"]["name"]: it["function"].get("parameters") or {} for it in body.get("tools") or []}
        # What another agent called before it handed over is not this one's progress.
        own_calls = [
            [it for it in message.get("tool_calls") or [] if it["function"]["name"] in tools]
            for message in messages[index:]
        ]
        own_calls = [it for it in own_calls if it]
        reply = self._scripts[role, said][len(own_calls)]
        results = {it["tool_call_id"]: text_of(it) for it in messages[index:] if it["role"] == "tool"}
        plain = [_unwrapped(results[call["id"]]) for group in own_calls for call in group]
        text, wanted = reply.text.replace("{results}", " ".join(plain)), reply.calls
        if reply.output and body.get("response_format"):
            text = json.dumps(reply.output)
        elif reply.output:
            [name] = [name for name in tools if tools[name].get("properties", {}).keys() == reply.output.keys()]
            wanted = [(name, *reply.output.values())]
        return f"{role} {said} {len(own_calls) + 1}", text, [_tool_call(tools, *call) for call in wanted]


def text_of(message):
    content = message.get("content") or ""
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)


def _unwrapped(result):
    """Some frameworks put a tool's text into JSON. The scripts' results are in angle brackets."""
    return found[0] if (found := re.search(r"<.*>", result)) else result


def _tool_call(tools, name, *values):
    name = name if name in tools else next(it for it in tools if name in it)
    arguments = dict(zip(tools[name].get("properties", {}), values, strict=False))
    function = {"name": name, "arguments": json.dumps(arguments)}
    return {"id": f"call_{uuid.uuid4().hex[:12]}", "type": "function", "function": function}


def told(provider, label):
    return "\n".join(map(text_of, provider.requests[label]["messages"]))
