"""One try at each request over A2A, MCP and control, with the replies in the history's words."""

import random
from contextlib import aclosing, asynccontextmanager
from typing import NamedTuple
from urllib.parse import quote

from tests.chaos import wire


class Retryable(ConnectionError):
    """The server says to try again."""


class WrongState(Exception):
    """The task has ended, or the question is not open."""


class Surprise(Exception):
    """A reply that no fault excuses."""


class View(NamedTuple):
    key: str
    state: str
    text: str | None
    questions: list[str]


class Protocol:
    """`ports()` gives the servers that are up, as a load balancer would know them."""

    def __init__(self, ports):
        self._ports = ports

    @asynccontextmanager
    async def _request(self, method, path, body=None, headers=None):
        if not (ports := self._ports()):
            raise ConnectionRefusedError
        headers = {"Authorization": "Bearer ann-token", **(headers or {})}
        async with wire.request(random.choice(ports), method, path, body, headers) as response:
            if response.status == 503:
                raise Retryable
            yield response

    async def _rpc(self, path, method, params, headers):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        async with self._request("POST", path, body, headers) as response:
            if response.is_stream:
                async for _, reply in response.frames():
                    yield _result(method, reply)
            else:
                yield _result(method, await response.json())


class A2A(Protocol):
    async def start(self, plan, webhook_url):
        configuration = {"returnImmediately": plan.start == "a2a"}
        if plan.webhook:
            configuration["taskPushNotificationConfig"] = {"url": webhook_url}
        params = {"message": _message(f"m{plan.number}", {"data": _arguments(plan)}), "configuration": configuration}
        method = "SendStreamingMessage" if plan.start == "a2a stream" else "SendMessage"
        return _a2a_view((await _first(self._call(method, params)))["task"])

    async def read(self, key):
        return _a2a_view(await _first(self._call("GetTask", {"id": key})))

    async def stream(self, key):
        """The task as it stands, then each event with the questions that it asks."""
        async with aclosing(self._call("SubscribeToTask", {"id": key})) as results:
            async for result in results:
                if "task" in result:
                    yield _a2a_view(result["task"])
                else:
                    yield a2a_event(result), _a2a_questions(result.get("statusUpdate", {}).get("status", {}))

    async def answer(self, key, question, value):
        """As text, which names no question: only the message's id keeps a repeat from answering the next one."""
        if isinstance(value, str):
            message = _message(value, {"text": value})
        else:
            message = _message(question, {"data": {"kind": "tool-approval-response", "decisions": {question: value}}})
        message["taskId"] = key
        await _first(self._call("SendMessage", {"message": message, "configuration": {"returnImmediately": True}}))

    async def cancel(self, key):
        await _first(self._call("CancelTask", {"id": key}))

    def _call(self, method, params):
        return self._rpc("/a2a", method, params, {"A2A-Version": "1.0"})


class MCP(Protocol):
    async def start(self, plan, webhook_url):
        arguments = _arguments(plan) | {"idempotency_key": f"m{plan.number}"}
        task = await self._call("tools/call", "perform", name="perform", arguments=arguments)
        return View(task["taskId"], None, None, [])  # its status alone cannot tell completed from failed

    async def read(self, key):
        task = await self._call("tasks/get", key, taskId=key)
        state, text = task["status"].replace("cancelled", "canceled"), None
        if task.get("result", {}).get("isError"):
            state = "failed"
        elif state == "completed":
            text = _text(task["result"]["content"])
        return View(key, state, text, list(task.get("inputRequests", ())))

    async def answer(self, key, question, value):
        responses = {question: {"action": "accept", "content": {"value": value} if isinstance(value, str) else value}}
        await self._call("tasks/update", key, taskId=key, inputResponses=responses)

    async def cancel(self, key):
        await self._call("tasks/cancel", key, taskId=key)

    async def _call(self, method, subject, **params):
        meta = {
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {"extensions": {"io.modelcontextprotocol/tasks": {}}},
        }
        headers = {
            "MCP-Protocol-Version": "2026-07-28",
            "Mcp-Method": method,
            "Mcp-Name": subject,
            "Accept": "application/json",
        }
        return await _first(self._rpc("/mcp", method, params | {"_meta": meta}, headers))


class Control(Protocol):
    async def read(self, key):
        view = await self._call("GET", f"/tasks/{key}/view")
        text = "".join(_text(artifact["parts"]) for artifact in view["artifacts"])
        return View(key, _coarse(view["state"]), text, [question["id"] for question in view["questions"]])

    async def stream(self, key, after, follow=True):
        """Each event with the questions that it asks."""
        path = f"/tasks/{key}/events?follow={follow}"
        async with self._request("GET", path, headers={"Last-Event-ID": after}) as response:
            if not response.is_stream:
                raise Surprise(f"{path} after {after}: {response.status} {await response.json()}")
            async for id, data in response.frames():
                yield {"id": int(id), **_control_event(data)}, [it["id"] for it in data.get("questions", ())]

    async def exact_state(self, key):
        return (await self._call("GET", f"/tasks/{key}"))["state"]

    async def journal(self, key):
        """One batch, which holds far more events than any script makes."""
        return [event async for event, _ in self.stream(key, 0, follow=False)]

    async def answer(self, key, question, value):
        await self._call("POST", f"/tasks/{key}/questions/{quote(question, safe='')}", {"value": value})

    async def cancel(self, key):
        await self._call("POST", f"/tasks/{key}/cancel")

    async def page(self, cursor):
        page = await self._call("GET", "/tasks?limit=100" + (f"&cursor={cursor}" if cursor else ""))
        return page["tasks"], page["nextCursor"]

    async def _call(self, method, path, body=None):
        async with self._request(method, path, body) as response:
            reply = await response.json()
        if response.status == 409 and method == "POST":
            raise WrongState
        if response.status >= 300:
            raise Surprise(f"{method} {path}: {response.status} {reply}")
        return reply


def a2a_event(update):
    if chunk := update.get("artifactUpdate"):
        return {"text": _text(chunk["artifact"]["parts"]), "append": chunk.get("append", False)}
    return {"state": _coarse(update["statusUpdate"]["status"]["state"])}


def _control_event(data):
    if "state" in data:
        return {"state": _coarse(data["state"])}
    return {"text": _text(data["parts"]), "append": data["append"]} if "append" in data else {"message": data["id"]}


def _a2a_view(task):
    text = "".join(_text(artifact["parts"]) for artifact in task.get("artifacts", ()))
    return View(task["id"], _coarse(task["status"]["state"]), text, _a2a_questions(task["status"]))


def _a2a_questions(status):
    parts = status.get("message", {}).get("parts", ())
    data = [part.get("data", {}) for part in parts]
    questions = [question["id"] for it in data for question in it.get("questions", ())]
    return questions + [approval["toolCallId"] for it in data for approval in it.get("approvals", ())]


def _coarse(state):
    """The state as far as every protocol tells it."""
    state = state.removeprefix("TASK_STATE_").lower()
    return "working" if state in ("queued", "submitted", "running", "sleeping", "blocked") else state


def _text(parts):
    return "".join(part["text"] for part in parts)


def _arguments(plan):
    return {"number": plan.number, "script": plan.script, "seconds": plan.seconds}


def _message(id, part):
    return {"messageId": id, "role": "ROLE_USER", "parts": [part]}


def _result(method, reply):
    match reply:
        case {"result": result}:
            return result
        case {"error": {"code": -32603, "data": data}} if "retryable" in str(data):
            raise Retryable
        case {"error": {"code": -32002 | -32004}}:
            raise WrongState
    raise Surprise(f"{method}: {reply}")


async def _first(results):
    """Hangs up on the rest, as a reader may."""
    try:
        return await anext(results)
    except StopAsyncIteration:
        raise EOFError from None
    finally:
        await results.aclose()
