"""An `AgentExecutor` for the tests that kill a real process."""

import os

from a2a.server.agent_execution import AgentExecutor
from a2a.server.tasks import TaskUpdater
from a2a.types import Part

from durabridge import App
from durabridge_a2a.executor import add_executor, ctx_of
from tests.apps.crashing import hold, note


class Agent(AgentExecutor):
    async def execute(self, context, event_queue):
        updater = TaskUpdater(event_queue, context.task_id, context.context_id)
        await ctx_of(context).step("think", note, "thought")
        await updater.add_artifact([Part(text="second try" if "RELEASED" in os.environ else "first try")])
        await hold()
        await updater.complete()

    async def cancel(self, context, event_queue):
        pass


app = App("agents")
add_executor(app, Agent(), name="once")
add_executor(app, Agent(), name="again", rerun=True)
