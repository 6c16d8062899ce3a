"""Makes every run that starts within a turn durable: those of `as_tool`, and those that a tool or a guardrail starts.

`Runner.run(helper, ...)` in the user's own function names nothing that we could copy. The one way to reach it is the
SDK's default runner, which is for the whole process. Outside a turn, ours passes each run on as it came.
"""

import asyncio
from typing import Any, Final

from agents import Agent, RunResult, RunResultStreaming, RunState
from agents.run import AgentRunner, get_default_agent_runner, set_default_agent_runner

from durabridge import TaskError
from durabridge_adapters.agents import current_turn
from durabridge_adapters.openai_agents.callbacks import original_of
from durabridge_adapters.openai_agents.twins import Twins
from durabridge_adapters.openai_agents.unpublished import set_last_agent

_closing: Final[set[asyncio.Task[None]]] = set()


class DurableRunner(AgentRunner):
    def __init__(self, previous: AgentRunner) -> None:
        self._previous = previous

    @classmethod
    def installed(cls) -> "DurableRunner":
        runner = get_default_agent_runner()
        if not isinstance(runner, DurableRunner):
            runner = cls(runner)
            set_default_agent_runner(runner)
        return runner

    async def run_twins(self, twins: Twins, agent: Agent[Any], input: Any) -> RunResult:
        async with twins.resources:
            result = await self._previous.run(twins.agent(agent), input, **twins.options())
        set_last_agent(result, original_of(result.last_agent))
        return result

    async def run(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        turn = current_turn()
        if turn is None:
            return await self._previous.run(starting_agent, input, **options)
        with turn.aside("agent", _about(starting_agent, input)):
            return await self.run_twins(Twins(turn, options), starting_agent, input)

    def run_sync(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResult:
        if current_turn() is None:
            return self._previous.run_sync(starting_agent, input, **options)
        return super().run_sync(starting_agent, input, **options)  # which calls `run`

    def run_streamed(self, starting_agent: Agent[Any], input: Any, **options: Any) -> RunResultStreaming:
        turn = current_turn()
        if turn is None:
            return self._previous.run_streamed(starting_agent, input, **options)
        twins = Twins(turn, options)
        with turn.aside("agent", _about(starting_agent, input)):
            result = self._previous.run_streamed(twins.agent(starting_agent), input, **twins.options())
        assert result.run_loop_task is not None
        result.run_loop_task.add_done_callback(lambda _: _close_soon(twins))
        return result


def _about(agent: Agent[Any], input: Any) -> Any:
    if isinstance(input, RunState):
        raise TaskError("The agent resumed a saved RunState, whose calls could not be recorded.")
    return agent.name, input


def _close_soon(twins: Twins) -> None:
    task = asyncio.create_task(twins.resources.aclose())
    _closing.add(task)
    task.add_done_callback(_closing.discard)
