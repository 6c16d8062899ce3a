"""a2a-sdk's stock server, which deduplicates nothing, behind a network that a test can spoil."""

import itertools
import json

from a2a import helpers, types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from tests.support import Gate, served


class Stock(AgentExecutor):
    """The first word of a task's first message says what it does."""

    def __init__(self):
        self.gate = Gate()
        self.messages, self.tasks, self.canceled, self.requests = [], {}, [], []
        self.faults = {}  # by method, one for each request: a status, "lose reply", or something to await after it
        self.card = types.AgentCard(name="Stock Agent", description="Does as it is told.")
        self.card.skills.add(id="work", name="Work", description="Works.")

    async def start(self, stack):
        self.url = await stack.enter_async_context(served(self, lifespan="off"))
        self.card.supported_interfaces.add(url=f"{self.url}/rpc", protocol_binding="JSONRPC", protocol_version="1.0")
        self.forget()
        stack.callback(self.gate.open)
        return self

    def forget(self):
        handler = DefaultRequestHandler(self, InMemoryTaskStore(), self.card)
        self._app = Starlette(routes=[*create_agent_card_routes(self.card), *create_jsonrpc_routes(handler, "/rpc")])

    def count(self, method):
        return sum(name == method for name, _ in self.requests)

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        body = await request.body()
        method = json.loads(body)["method"] if body else "card"
        self.requests.append((method, request.headers))
        fault = self.faults[method].pop(0) if self.faults.get(method) else None

        async def again():
            return {"type": "http.request", "body": body}

        async def lose(message):
            pass

        if not isinstance(fault, int):
            await self._app(scope, again, lose if fault else send)
        if callable(fault):
            await fault()
        if fault:
            await Response(status_code=fault if isinstance(fault, int) else 502)(scope, receive, send)

    async def execute(self, context, event_queue):
        self.messages.append(context.message)
        text = context.get_user_input()
        if text == "hello":
            return await event_queue.enqueue_event(helpers.new_text_message("hi"))
        if not (task := context.current_task):
            await event_queue.enqueue_event(task := helpers.new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        first, *answers = self.tasks[task.id] = [*self.tasks.get(task.id, ()), text]

        def say(text):
            return updater.new_agent_message([types.Part(text=text)])

        match first.split()[0]:
            case "ask" if len(answers) < 2:
                return await updater.requires_input(say("Word?"))
            case "ask":
                return await updater.complete(say(" ".join(answers)))
            case "fail":
                return await updater.failed(say("MARKER-reason"))
            case "sign-in":
                await updater.requires_auth(say("Sign in."))
            case _:
                await updater.start_work(say("Busy"))
        await self.gate()
        for number, chunk in enumerate(("did ", first)):
            await updater.add_artifact([types.Part(text=chunk)], "out", append=bool(number))
        return await updater.complete()

    async def cancel(self, context, event_queue):
        self.canceled.append(context.task_id)
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Scripted:
    """An agent with one task, which is whatever the test says. With `stamps`, each read has a new time and id."""

    def __init__(self):
        self.messages, self.reply, self._reads = [], None, itertools.count(1)
        self.stamps, self.on_message = True, bool

    def says(self, state, *parts, **fields):
        self._state, self._parts, self._fields = state, parts, fields

    def _task(self):
        read = next(self._reads) if self.stamps else 0
        status = {"state": f"TASK_STATE_{self._state}", "timestamp": f"2030-01-01T00:00:00.{read:06}Z"}
        if self._parts:
            status["message"] = {"messageId": str(read), "role": "ROLE_AGENT", "parts": self._parts}
        return {"id": "t", "contextId": "c", "status": status, **self._fields}

    async def __call__(self, scope, receive, send):
        body = {"supportedInterfaces": [{"url": self.url, "protocolBinding": "JSONRPC", "protocolVersion": "1.0"}]}
        if scope["method"] == "POST":
            request, result = await Request(scope, receive).json(), self._task()
            if request["method"] == "SendMessage":
                self.messages.append(request["params"]["message"])
                self.on_message()
                result = self.reply or {"task": result}
            body = {"jsonrpc": "2.0", "id": request["id"], "result": result}
        await JSONResponse(body)(scope, receive, send)
