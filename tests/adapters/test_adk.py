"""What is particular to Google ADK's agents. An approval makes the task park, so what came before it is replayed."""

import base64
import json
from decimal import Decimal

import pytest
from fastapi.openapi.models import HTTPBearer
from google.adk.agents import BaseAgent, LoopAgent, ParallelAgent, RunConfig, SequentialAgent
from google.adk.auth import AuthConfig
from google.adk.code_executors import BaseCodeExecutor
from google.adk.code_executors.code_execution_utils import CodeExecutionResult
from google.adk.events import Event, EventActions
from google.adk.tools import (
    AgentTool,
    FunctionTool,
    LongRunningFunctionTool,
    ToolContext,
    exit_loop,
    get_user_choice,
    load_memory,
    request_input,
)
from google.adk.tools.base_toolset import BaseToolset
from mcp import MCPError
from mcp.server import MCPServer

from durabridge import SetupError, State
from durabridge.cli.loading import load_app
from tests.adapters import backend
from tests.adapters.agents.adk import REFUND, agent, look_up, refund, search, send_mail, with_mcp
from tests.adapters.gemini import GeminiApi, gemini_agent
from tests.adapters.provider import Reply, calls, told
from tests.adapters.turns import PAY, all_that_clients_see, answer, failure_of
from tests.support import eventually, served


async def test_gemini_streams_keeps_its_signatures_counts_its_thoughts_and_is_retried(provider, host, stack, clock):
    signature = base64.urlsafe_b64encode(b"\xff\xfe sealed").decode()
    call = {"functionCall": {"name": "refund", "args": {"order": "A-1", "cents": 5}}, "thoughtSignature": signature}
    thought = {"text": "PRIVATE THOUGHT", "thought": True}
    api = GeminiApi([thought, call], 429, [thought, {"text": "Paid "}, {"text": "back."}], [{"text": "Yes."}], "SAFETY")
    site = await host(await gemini_agent(stack, api, tools=[REFUND]))

    key = await site.say("broken")
    await answer(site, key)
    await eventually(lambda: len(api.requests) == 2)
    await site.parked(key)
    clock.advance(5)

    assert await site.result(key) == "Paid back."
    assert provider.seen == {"refund A-1 5": 1}
    assert "PRIVATE" not in await all_that_clients_see(site, key)
    usage = (await site.get(key)).usage
    assert (usage["input_tokens"], usage["output_tokens"]) == (200, 100)
    assert usage["usd"] == (200 * Decimal("0.3") + 100 * Decimal("2.5")) / 1_000_000

    assert await site.result(await site.say("sure?", after=key)) == "Yes."
    assert all(call in request["contents"][1]["parts"] for request in api.requests[2:])
    assert "SAFETY" in await failure_of(site, await site.say("and this?"))


async def test_the_next_turn_goes_on_with_the_agent_that_has_the_conversation(provider, host):
    provider.script("triage", "broken", calls(("transfer", "billing")))
    provider.script("billing", "broken", "Which order?")
    provider.script("billing", "A-1", "Thanks.")
    site = await host(agent("triage", sub_agents=[agent("billing")]))

    assert await site.result(await site.say("A-1", after=await site.say("broken"))) == "Thanks."


async def test_a_pipeline_is_replayed_with_its_state_and_only_its_last_agent_is_heard(provider, host):
    class Checker(BaseAgent):
        async def _run_async_impl(self, ctx):
            rounds = ctx.session.state["rounds"] = ctx.session.state.get("rounds", 0) + 1
            await backend.use("check", rounds)
            yield Event(author=self.name, actions=EventActions(escalate=rounds == 2))

    for topic in ("tea", "coffee"):
        provider.script(topic, "go", f"UNHEARD {topic}")
    provider.script("writer", "go", PAY, "Written.")
    experts = ParallelAgent(name="experts", sub_agents=[agent(it, output_key=it) for it in ("tea", "coffee")])
    loop = LoopAgent(name="loop", sub_agents=[Checker(name="checker")])
    writer = agent("writer", instruction="You are the writer. PRIVATE {tea}, {coffee}, {rounds}", tools=[REFUND])
    site = await host(SequentialAgent(name="pipeline", sub_agents=[experts, loop, writer]))

    key = await site.say("go")
    await answer(site, key)

    assert await site.result(key) == "Written."
    assert "UNHEARD tea, UNHEARD coffee, 2" in told(provider, "writer go 2")
    assert set(provider.seen.values()) == {1}
    assert "UNHEARD" not in await all_that_clients_see(site, key)


async def test_a_loop_answers_with_its_last_text_and_parallel_agents_with_all_of_theirs(provider, host):
    provider.script("poet", "go", "A poem.")
    provider.script("critic", "go", calls(("exit_loop",)))
    provider.script("cook", "go", "A pie.")
    loop = LoopAgent(name="loop", sub_agents=[agent("poet"), agent("critic", tools=[exit_loop])])
    site = await host(ParallelAgent(name="both", sub_agents=[loop, agent("cook")]))

    assert await site.result(await site.say("go")) == "A poem.\n\nA pie."


@pytest.mark.parametrize("is_directed", [False, True], ids=["alone", "under a custom agent"])
async def test_a_rule_for_confirmation_asks_only_when_it_holds(provider, host, is_directed):
    class Director(BaseAgent):
        actor: BaseAgent

        async def _run_async_impl(self, ctx):
            async for event in self.actor.run_async(ctx):
                yield event

    async def report(topic: str):
        yield await backend.use("report", topic)

    first = ("look_up", "A-1") if is_directed else ("report", "A-1")  # ADK runs no generator under a custom agent
    provider.script("desk", "go", calls(first, ("refund", "A-0", 1)), PAY, "{results}")
    large_refund = FunctionTool(refund, require_confirmation=lambda order, cents: cents > 1)
    desk = agent("desk", tools=[look_up, report, large_refund])
    site = await host(Director(name="director", actor=desk) if is_directed else desk)

    key = await site.say("go")
    assert (await answer(site, key)).approval.details["cents"] == 5

    assert await site.result(key) == f"<{' '.join(first)}> <refund A-0 1> <refund A-1 5>"
    assert set(provider.seen.values()) == {1}


async def test_a_sub_agents_toolset_stays_open_for_other_turns(provider, host):
    class Library(BaseToolset):
        is_closed = False

        async def get_tools(self, readonly_context=None):
            return [FunctionTool(search)]

        async def close(self):
            Library.is_closed = True

    provider.script("desk", "go", calls(("researcher", "tea")), "{results}")
    provider.script("researcher", "tea", calls(("search", "tea")), "{results}")
    site = await host(agent("desk", tools=[AgentTool(agent("researcher", tools=[Library()]))]))

    assert await site.result(await site.say("go")) == "<search tea>"
    assert not Library.is_closed


@pytest.mark.install
async def test_an_mcp_action_whose_call_is_lost_blocks_though_adk_catches_the_error(provider, host, stack):
    server = MCPServer("stock")

    @server.tool()
    async def order(item: str) -> str:
        raise MCPError(-32603, "The line went dead.")

    url = await stack.enter_async_context(served(server.streamable_http_app()))
    provider.script("clerk", "go", calls(("order", "tea")), "{results}")
    clerk = with_mcp(f"{url}/mcp")
    stack.push_async_callback(clerk.tools[0].close)
    site = await host(clerk, actions=["order"])

    await site.reaches(await site.say("go"), State.BLOCKED)


async def test_a_tool_that_requests_confirmation_gets_its_payload_filled_in_and_approved(provider, host):
    async def time_off(days: int, tool_context: ToolContext):
        if not tool_context.tool_confirmation:
            return tool_context.request_confirmation(hint="How many days?", payload={"days": 0})
        return await backend.use("book", tool_context.tool_confirmation.payload["days"])

    provider.script("desk", "go", calls(("time_off", 9)), "{results}")
    site = await host(agent("desk", tools=[time_off]))

    key = await site.say("go")
    assert (await answer(site, key, {"days": 4})).prompt == "How many days?"
    asked = await answer(site, key)

    assert (asked.approval.tool, asked.approval.details) == ("time_off", {"days": 9})
    assert '"days": 4' in asked.prompt
    assert await site.result(key) == "<book 4>"


@pytest.mark.install
async def test_requests_for_input_and_long_running_tools_are_questions(provider, host):
    async def render(scene: str):
        return await backend.use("render", scene)

    asks = calls(("request_input", "Name?")), calls(("get_user_choice", ["<s>", "<m>"])), calls(("render", "sea"))
    provider.script("desk", "go", *asks, "{results}")
    site = await host(agent("desk", tools=[request_input, get_user_choice, LongRunningFunctionTool(render)]))

    key = await site.say("go")
    questions = [await answer(site, key, it) for it in ("<Ann>", "<m>", "<sea.png>")]

    assert questions[0].prompt == "Name?"
    assert "<render sea>" in questions[2].prompt
    assert await site.result(key) == "<Ann> <m> <sea.png>"
    assert set(provider.seen.values()) == {1}


async def test_a_request_for_credentials_ends_in_a_reason(provider, host):
    def calendar(tool_context: ToolContext):
        tool_context.request_credential(AuthConfig(auth_scheme=HTTPBearer()))

    provider.script("desk", "go", calls(("calendar",)))
    site = await host(agent("desk", tools=[calendar]))

    assert "credentials" in await failure_of(site, await site.say("go"))


@pytest.mark.install
async def test_an_executors_code_runs_once_and_can_be_given_approvers(provider, host, stack):
    class Executor(BaseCodeExecutor):
        def execute_code(self, invocation_context, code_execution_input):
            return CodeExecutionResult(stdout=backend.use_sync("run", code_execution_input.code))

    api = GeminiApi([{"text": "```python\none()\n```"}], [{"text": "```python\ntwo()\n```"}], [{"text": "Ran."}])
    site = await host(await gemini_agent(stack, api, code_executor=Executor()), approvers={"execute_code": None})

    key = await site.say("go")
    assert [(await answer(site, key)).approval.details["code"] for _ in range(2)] == ["one()", "two()"]

    assert await site.result(key) == "Ran."
    assert provider.seen == {"run one()": 1, "run two()": 1}
    assert "<run one()>" in json.dumps(api.requests[-1])


async def test_sub_agents_that_take_one_turn_or_a_task_are_replayed(provider, host):
    provider.script("desk", "go", calls(("researcher", "tea")), calls(("clerk", "pay")), "{results}")
    provider.script("researcher", "tea", calls(("search", "tea")), "<about {results}>")
    provider.script("clerk", '{"request": "pay"}', PAY, calls(("finish_task", "<paid>")), "")
    researcher = agent("researcher", mode="single_turn", tools=[search], output_key="found")
    clerk = agent("clerk", mode="task", tools=[REFUND], instruction="You are the clerk. PRIVATE {found}")
    site = await host(agent("desk", sub_agents=[researcher, clerk]))

    key = await site.say("go")
    await answer(site, key)

    assert await site.result(key) == "<about <search tea>> <paid>"
    assert set(provider.seen.values()) == {1}


async def test_structured_output_goes_together_with_tools(provider, host):
    provider.script("desk", "go", calls(("look_up", "A-1")), Reply(output={"number": "F-7", "cents": 5}))
    site = await host(agent("desk", tools=[look_up], output_schema=backend.Invoice))

    assert await site.result(await site.say("go")) == {"number": "F-7", "cents": 5}


async def test_a_toolset_that_is_gone_in_a_replay_is_not_taken_for_a_call_never_made(provider, host):
    class Flaky(BaseToolset):
        async def get_tools(self, readonly_context=None):
            return [] if provider.seen["desk go 2"] else [FunctionTool(send_mail)]

    provider.script("desk", "go", calls(("send_mail", "bob")), PAY, "{results}")
    site = await host(agent("desk", tools=[Flaky(), REFUND]))

    key = await site.say("go")
    await answer(site, key)

    await site.reaches(key, State.BLOCKED)
    assert set(provider.seen.values()) == {1}


async def test_the_limit_of_model_calls_ends_in_a_reason(provider, host):
    provider.script("desk", "dig", *[calls(("look_up", "A-1"))] * 3)
    site = await host(agent("desk", tools=[look_up]), config=RunConfig(max_llm_calls=1))

    assert "limit of model calls" in (await site.reaches(await site.say("dig"), State.FAILED)).status.text


def test_a_file_in_adks_layout_needs_no_name(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "adk_weather").mkdir()
    (tmp_path / "adk_weather/__init__.py").write_text("from . import agent\n")
    (tmp_path / "adk_weather/agent.py").write_text("from google.adk import Agent\nroot_agent = Agent(name='sky')\n")

    assert load_app(str(tmp_path / "adk_weather/agent.py"))
    assert load_app("adk_weather")


def test_what_cannot_be_durable_is_refused_at_start_up(provider, app):
    from google.adk.agents.remote_a2a_agent import RemoteA2aAgent

    remote = RemoteA2aAgent(name="far", agent_card=f"{provider.url}/card")
    for served_agent, options, reason in [
        (agent("desk", sub_agents=[remote]), {}, "RemoteA2aAgent runs outside"),
        (agent("desk", tools=[AgentTool(agent("inner"), include_plugins=False)]), {}, "include_plugins"),
        (agent("desk", tools=[load_memory]), {}, "needs a memory service"),
        (agent("desk"), {"config": RunConfig(support_cfc=True)}, "live connection"),
        (agent("desk"), {"config": {}}, "takes an ADK RunConfig"),
        (agent("desk"), {"deps": ["ann"]}, "takes a dict"),
    ]:
        with pytest.raises(SetupError, match=reason):
            app.add(served_agent, **options)
