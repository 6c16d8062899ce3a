"""a2a-sdk 0.3's stock server. It prints its URL, asks for a name, and greets."""

import socket

import uvicorn
from a2a.server.agent_execution import AgentExecutor
from a2a.server.apps import A2AStarletteApplication
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import InMemoryTaskStore, TaskUpdater
from a2a.types import AgentCapabilities, AgentCard, Part, TextPart
from a2a.utils import new_agent_text_message, new_task


class Greeter(AgentExecutor):
    async def execute(self, context, event_queue):
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        if not context.current_task:
            await event_queue.enqueue_event(new_task(context.message))
            return await updater.requires_input(new_agent_text_message("Your name?"), final=True)
        await updater.add_artifact([Part(TextPart(text=f"Hello, {context.get_user_input()}"))])
        return await updater.complete()

    async def cancel(self, context, event_queue):
        await TaskUpdater(event_queue, context.task_id, context.context_id).cancel()


listener = socket.create_server(("127.0.0.1", 0))
url = f"http://127.0.0.1:{listener.getsockname()[1]}"
modes = {"default_input_modes": ["text"], "default_output_modes": ["text"]}
card = AgentCard(
    name="old", description="Greets.", url=url, version="1", capabilities=AgentCapabilities(), skills=[], **modes
)
app = A2AStarletteApplication(card, DefaultRequestHandler(Greeter(), InMemoryTaskStore())).build()
print(url, flush=True)
uvicorn.Server(uvicorn.Config(app, log_level="error")).run([listener])
