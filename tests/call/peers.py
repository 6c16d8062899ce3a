"""Servers that are not ours, made of the SDKs' own parts, and a network that loses a reply."""

import asyncio

from a2a import helpers, types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from tests.support import served


class Agent(AgentExecutor):
    """Does what the first message's text says."""

    def __init__(self):
        self.heard = []

    async def execute(self, context, event_queue):
        self.heard.append(text := context.get_user_input())
        if text == "bare":
            return await event_queue.enqueue_event(helpers.new_text_message("No task needed."))
        if not (task := context.current_task):
            await event_queue.enqueue_event(task := helpers.new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, task.id, task.context_id)

        def saying(words):
            return updater.new_agent_message([types.Part(text=words)])

        def write(words, append=False):
            return updater.add_artifact([types.Part(text=words)], "answer", append=append)

        match text.split():
            case ["ask"]:
                return await updater.requires_input(saying("Which city?"))
            case ["Oslo"]:
                await updater.add_artifact([types.Part(text="Booked ")], "first")
                await asyncio.sleep(0.1)  # while the task still shows its question
                await write("Oslo")
            case ["status"]:
                return await updater.complete(saying("Only a status."))
            case ["history"]:
                await updater.start_work(saying("Only in the history."))
            case ["crash"]:
                await updater.start_work()
                raise RuntimeError("The agent broke.")
            case ["retract"]:
                await write("A dr")
                await write("aft", append=True)
                await write("The final")
                await write(" text", append=True)
            case ["huge"]:
                await updater.add_artifact([helpers.new_data_part({"id": 2.0**60})])
            case ["files", *urls]:
                names = ("../../up.txt", "C:\\dir\\nul.txt", ".bashrc", "\x1b[2Ja.txt", "", "x" * 300 + ".txt")
                parts = [types.Part(raw=b"data", filename=name, media_type="text/plain") for name in names]
                await updater.add_artifact([*parts, *(types.Part(url=it, filename="far.txt") for it in urls)], name="n")
            case _:
                await updater.start_work(saying(f"Working on {text}"))
                await write("You said ")
                await write(text, append=True)
        return await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


class Wire:
    """Passes requests to an app and notes their headers. The reply to one that holds `lose` is lost, once."""

    def __init__(self, app=None):
        self.app = app
        self.lose = None
        self.tokens = []

    async def __call__(self, scope, receive, send):
        if scope["type"] != "http":
            return await self.app(scope, receive, send)
        self.tokens.append(dict(scope["headers"]).get(b"authorization"))
        losing = False

        async def listen():
            nonlocal losing
            message = await receive()
            if self.lose and self.lose in message.get("body", b""):
                losing, self.lose = True, None
            return message

        async def reply(message):
            if not losing:
                await send(message)

        await self.app(scope, listen, reply)
        if losing:  # a body that stops short makes the server drop the connection
            headers = [(b"content-length", b"9"), (b"content-type", b"application/json")]
            await send({"type": "http.response.start", "status": 200, "headers": headers})
        return None


async def stock_agent(stack, *, streaming=True, version="1.0", elsewhere=None):
    wire = Wire()
    wire.url, wire.agent = await stack.enter_async_context(served(wire, lifespan="off")), Agent()
    card = wire.card = types.AgentCard(name="stock", description="Talks.", version="1")
    card.capabilities.streaming = streaming
    card.supported_interfaces.add(
        url=f"{elsewhere or wire.url}/rpc", protocol_binding="JSONRPC", protocol_version=version
    )
    card.skills.extend(types.AgentSkill(id=name, name=name, description="A skill.") for name in ("weather", "travel"))
    handler = DefaultRequestHandler(wire.agent, InMemoryTaskStore(), card)
    routes = [*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/rpc", enable_v0_3_compat=True)]
    wire.app = Starlette(routes=[*routes, Route("/far.txt", Response("from afar"))])
    return wire
