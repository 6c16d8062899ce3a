"""Google ADK's workflow graphs."""

import asyncio
import datetime

from google.adk import Context, Event, Workflow
from google.adk.events import RequestInput
from google.adk.tools import FunctionTool
from google.adk.workflow import JoinNode, RetryConfig, node

from durabridge import State
from tests.adapters import backend
from tests.adapters.agents.adk import REFUND, agent, look_up
from tests.adapters.provider import calls
from tests.adapters.turns import PAY, all_that_clients_see, answer


async def test_nodes_run_once_and_keep_their_outputs_routes_and_state_in_a_replay(provider, host):
    def classify(node_input: str, ctx: Context):
        ctx.state["kind"] = backend.use_sync("classify", node_input)
        yield Event(output=node_input, route="order")

    async def date(node_input):
        await backend.use("date")
        return {"day": datetime.date(2030, 1, 2)}

    def check(node_input):
        yield RequestInput(message="Go on?", response_schema=bool)

    def finish(node_input, kind: str):
        return f"{kind} {node_input['date']['day'].year} {node_input['look_up']} {node_input['check']}"

    join = JoinNode(name="join")
    fan_out = (date, FunctionTool(look_up), check)
    site = await host(Workflow(name="flow", edges=[("START", classify, {"order": fan_out}), (fan_out, join, finish)]))

    key = await site.say("A-1")
    assert (await answer(site, key, True)).prompt == "Go on?"

    assert await site.result(key) == "<classify A-1> 2030 <look_up A-1> True"
    assert provider.seen == {"classify A-1": 1, "date": 1, "look_up A-1": 1}


async def test_nodes_that_code_runs_keep_their_answers_and_the_last_agent_streams(provider, host):
    @node(parallel_worker=True)
    async def weigh(node_input: str):
        return await backend.use("weigh", node_input)

    @node(rerun_on_resume=True)
    async def study(ctx: Context):
        found = await asyncio.gather(*(ctx.run_node(researcher, it, use_sub_branch=True) for it in ("tea", "coffee")))
        return " ".join(await ctx.run_node(weigh, list(found)))

    for topic in ("tea", "coffee"):
        provider.script("researcher", topic, topic.upper())
    provider.script("writer", "<weigh TEA> <weigh COFFEE>", PAY, "All done.")
    midway = provider.hold("writer <weigh TEA> <weigh COFFEE> 2 midway")
    researcher = agent("researcher", output_key="found")
    writer = agent("writer", tools=[REFUND], instruction="You are the writer. PRIVATE {found}")
    site = await host(Workflow(name="flow", edges=[("START", study, writer)]))

    key = await site.say("go")
    await answer(site, key)
    await site.streamed(key, "All ")
    midway.open()

    assert await site.result(key) == "All done."
    assert set(provider.seen.values()) == {1}
    assert "TEA" not in await all_that_clients_see(site, key)


async def test_a_node_that_needs_confirmation_is_an_action_and_one_that_asks_may_run_again(provider, host):
    @node(rerun_on_resume=True)
    def amount(ctx: Context):
        if "cents" not in ctx.resume_inputs:
            return RequestInput(interrupt_id="cents", message="How much?", response_schema=int)
        return ctx.resume_inputs["cents"]

    @node(require_confirmation=True)
    async def pay(node_input: int) -> backend.Invoice:
        return backend.Invoice(number=await backend.use("pay", node_input), cents=node_input)

    provider.failures["pay 2"] = [500]
    site = await host(Workflow(name="flow", edges=[("START", amount, pay)]))

    paid, lost = await site.say("go"), await site.say("go")
    for key, cents in ((paid, 1), (lost, 2)):
        await answer(site, key, cents)
        approval = (await answer(site, key)).approval
        assert (approval.tool, approval.details) == ("pay", {"node_input": cents})

    assert await site.result(paid) == {"number": "<pay 1>", "cents": 1}
    await site.reaches(lost, State.BLOCKED)


async def test_a_workflow_can_be_a_tool_and_its_nodes_can_be_retried_and_given_approvers(provider, host):
    @node(retry_config=RetryConfig(max_attempts=2, initial_delay=0, jitter=0))
    async def fetch(node_input: str):
        return await backend.use("fetch", node_input)

    async def ship(node_input: str, ctx: Context):
        ctx.state["shipped"] = await backend.use("ship", node_input)
        return ctx.state["shipped"]

    def instruction(context):
        return f"{backend.instructions('desk')} {context.state.get('shipped')}"

    provider.script("desk", "go", calls(("deliver", "A-1")), PAY, "{results}")
    provider.failures["fetch A-1"] = [503]
    deliver = Workflow(name="deliver", description="Delivers.", edges=[("START", fetch, ship)])
    site = await host(agent("desk", tools=[deliver, REFUND], instruction=instruction), approvers={"ship": None})

    key = await site.say("go")
    assert [(await answer(site, key)).approval.tool for _ in range(2)] == ["ship", "refund"]

    assert await site.result(key) == "<ship <fetch A-1>> <refund A-1 5>"
    assert provider.requests["desk go 3"]["messages"][0]["content"].count("<ship <fetch A-1>>") == 1
    assert {label: count for label, count in provider.seen.items() if count > 1} == {"fetch A-1": 2}


async def test_a_task_agent_that_asks_in_words_carries_on_in_the_next_turn(provider, host):
    async def prepare(node_input: str):
        return await backend.use("prepare", node_input)

    def finish(node_input):
        return f"Booked {node_input}"

    provider.script("clerk", "<prepare go>", "Which day?")
    provider.script("clerk", "Monday", calls(("finish_task", "<Monday>")), "")
    site = await host(Workflow(name="flow", edges=[("START", prepare, agent("clerk", mode="task"), finish)]))

    first = await site.say("go")
    assert await site.result(first) == "Which day?"

    assert "<Monday>" in await site.result(await site.say("Monday", after=first))
    assert provider.seen["prepare go"] == 1
