"""A stock server of a2a-sdk 0.3, for an environment that has that version. It prints its URL.

It has one transport: the one that its argument names, or else JSON-RPC.
"""

import socket
import sys

import uvicorn
from a2a import types, utils
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2ARESTFastAPIApplication, A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater


class Agent(AgentExecutor):
    async def execute(self, context, event_queue):
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if not context.current_task:
            await event_queue.enqueue_event(utils.new_task(context.message))
            return await updater.requires_input(utils.new_agent_text_message("Which city?"), final=True)
        await updater.add_artifact([types.TextPart(text="Booked ")], "answer")
        await updater.add_artifact([types.TextPart(text=context.get_user_input())], "answer", append=True)
        return await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


transport = sys.argv[1] if sys.argv[1:] else "JSONRPC"
listener = socket.create_server(("127.0.0.1", 0))
card = types.AgentCard(
    name="travel",
    description="Books trips.",
    url=f"http://127.0.0.1:{listener.getsockname()[1]}/",
    preferred_transport=transport,
    version="1",
    capabilities=types.AgentCapabilities(streaming=True),
    default_input_modes=["text"],
    default_output_modes=["text"],
    skills=[],
)
application = A2AStarletteApplication if transport == "JSONRPC" else A2ARESTFastAPIApplication
app = application(card, DefaultRequestHandler(Agent(), InMemoryTaskStore())).build()
print(card.url, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
