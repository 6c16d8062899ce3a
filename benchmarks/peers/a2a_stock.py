"""a2a-sdk's stock server, with the conformance fixtures: `python a2a_stock.py PORT memory|sqlite`."""

import asyncio
import gc
import secrets
import sys
import time

import uvicorn
from a2a import helpers, types
from a2a.server.agent_execution import AgentExecutor
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.routes import create_agent_card_routes, create_jsonrpc_routes
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from starlette.applications import Starlette
from starlette.authentication import AuthCredentials, AuthenticationBackend, AuthenticationError, SimpleUser
from starlette.middleware import Middleware
from starlette.middleware.authentication import AuthenticationMiddleware
from starlette.responses import Response

USERS = {"Bearer ann-token": "ann", "Bearer bob-token": "bob"}
SKILLS = ("conformance_echo", "conformance_count", "conformance_wait", "conformance_ask", "conformance_fail", "chunks")
PROCESS = secrets.token_hex(4)


class Tokens(AuthenticationBackend):
    async def authenticate(self, request):
        if request.url.path.startswith("/.well-known"):
            return None
        if user := USERS.get(request.headers.get("authorization")):
            return AuthCredentials(), SimpleUser(user)
        raise AuthenticationError


class Agent(AgentExecutor):
    async def execute(self, context, event_queue):
        if not (task := context.current_task):
            await event_queue.enqueue_event(task := helpers.new_task_from_user_message(context.message))
        updater = TaskUpdater(event_queue, task.id, task.context_id)
        said = {it.message_id: it for it in (*task.history, context.message) if it.role == types.Role.ROLE_USER}
        first, *answers = said.values()
        [arguments] = helpers.get_data_parts(first.parts)

        def write(text, append=False):
            return updater.add_artifact([types.Part(text=text)], "reply", append=append)

        match first.metadata["skillId"]:
            case "conformance_echo":
                await write(arguments["text"])
            case "chunks":
                for number in range(int(arguments["count"])):
                    await write("token ", append=number > 0)
            case "chat":
                for number in range(int(arguments["tokens"])):
                    if (early := arguments["began"] + number / arguments["rate"] - time.monotonic()) > 0:
                        await asyncio.sleep(early)
                    await write("token ", append=number > 0)
            case "conformance_count":
                await updater.start_work()
                for number in range(1, int(arguments["to"]) + 1):
                    await write(f"{number} {PROCESS}\n", append=number > 1)
                    await asyncio.sleep(arguments["pause"])
            case "conformance_wait":
                await updater.start_work()
                await asyncio.sleep(arguments["seconds"])
                await write("done")
            case "conformance_ask" if len(answers) < arguments["questions"]:
                question = updater.new_agent_message([types.Part(text=f"Word {len(answers) + 1}?")])
                return await updater.requires_input(question)
            case "conformance_ask":
                await write(" ".join(map(helpers.get_message_text, answers)))
            case "conformance_fail" if arguments["public"]:
                reason = types.Part(text="The task failed, as it was asked to.")
                return await updater.failed(updater.new_agent_message([reason]))
            case "conformance_fail":
                raise RuntimeError("conformance-private-error")
        return await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


def open_store(kind):
    if kind == "memory":
        return InMemoryTaskStore()
    from a2a.server.tasks import DatabaseTaskStore
    from sqlalchemy.ext.asyncio import create_async_engine

    return DatabaseTaskStore(create_async_engine("sqlite+aiosqlite:///stock.db", connect_args={"timeout": 60}))


def main(port, store):
    card = types.AgentCard(name="stock", capabilities=types.AgentCapabilities(streaming=True))
    card.supported_interfaces.add(
        url=f"http://127.0.0.1:{port}/a2a", protocol_binding="JSONRPC", protocol_version="1.0"
    )
    card.skills.extend(types.AgentSkill(id=name) for name in SKILLS)
    handler = DefaultRequestHandler(Agent(), open_store(store), card)
    auth = Middleware(AuthenticationMiddleware, Tokens(), on_error=lambda *_: Response(status_code=401))
    app = Starlette(
        routes=[*create_agent_card_routes(card), *create_jsonrpc_routes(handler, "/a2a")], middleware=[auth]
    )
    gc.freeze()  # as `durabridge serve` does
    gc.set_threshold(10_000, 2, 2)
    uvicorn.run(app, port=int(port), log_level="error")


if __name__ == "__main__":
    main(*sys.argv[1:])
