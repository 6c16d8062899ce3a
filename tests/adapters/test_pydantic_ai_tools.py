"""Pydantic AI's own kinds of tools, toolsets, sub-agents and deferred calls."""

import asyncio
import time

import pytest
from mcp.server import MCPServer
from pydantic import BaseModel
from pydantic_ai import (
    ApprovalRequired,
    BinaryImage,
    CallDeferred,
    ExternalToolset,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolDefinition,
    ToolReturn,
    WrapperToolset,
)
from pydantic_ai.capabilities import (
    AbstractCapability,
    Capability,
    HandleDeferredToolCalls,
    Hooks,
    LocalWorkspace,
    ProcessHistory,
)
from pydantic_ai.toolsets import CombinedToolset

from durabridge import State
from durabridge.contract import Answer
from tests.adapters import backend
from tests.adapters.agents.pydantic_ai import REFUND, agent_for, look_up, model, refund, search, send_mail, with_mcp
from tests.adapters.provider import calls, text_of
from tests.adapters.turns import APPROVED, THEN_A_REPLAY, all_that_clients_see, failure_of, question_in, replayed
from tests.support import served


async def test_sub_agents_that_are_built_on_the_spot_or_run_in_threads_are_recorded_and_counted(provider, host):
    async def pay(topic: str) -> str:
        given = agent_for("researcher", model=None, tools=[search]).run("tea", model=model())
        threaded = asyncio.to_thread(agent_for("researcher", tools=[search]).run_sync, "coffee")
        found = [it.output for it in await asyncio.gather(given, threaded)]
        async with billing.run_stream(topic) as streamed:
            return f"<{' '.join(found)} {await streamed.get_output()}>"

    billing = agent_for("billing", tools=[REFUND])
    provider.script("desk", "go", calls(("pay", "broken")), "{results}")
    provider.script("billing", "broken", THEN_A_REPLAY, "{results}")
    for topic in ("tea", "coffee"):
        provider.script("researcher", topic, calls(("search", topic)), "{results}")
    site = await host(agent_for("desk", tools=[pay]))

    key = await replayed(site, "go")

    assert await site.result(key) == "<<search tea> <search coffee> <refund A-1 5>>"
    assert set(provider.seen.values()) == {1}
    assert (await site.get(key)).usage["tokens"] == 8 * 120


async def test_a_history_processor_may_run_an_agent_and_put_the_time_into_the_messages(provider, host):
    async def summarise(messages):
        if len(messages) == 1:
            async with writer.iter("sum up") as run:
                async for _ in run:
                    pass
            messages[0].parts[0].content += f"\n{run.result.output} {time.time_ns()}"
        return messages

    writer = agent_for("writer")
    provider.script("writer", "sum up", "UNHEARD")
    provider.script("desk", "go", THEN_A_REPLAY, "Done.")
    site = await host(agent_for("desk", tools=[REFUND], capabilities=[ProcessHistory(summarise)]))

    key = await replayed(site, "go")

    assert await site.result(key) == "Done."
    assert set(provider.seen.values()) == {1}
    assert "UNHEARD" not in await all_that_clients_see(site, key)


@pytest.mark.parametrize("approvers", [{}, {"pay": None}], ids=["alone", "with approvers"])
async def test_a_tool_that_raises_approval_required_is_asked_for_once_and_is_then_an_action(provider, host, approvers):
    async def pay(ctx: RunContext, cents: int) -> str:
        if not ctx.tool_call_approved:
            raise ApprovalRequired
        return await backend.use("pay", cents)

    provider.script("desk", "go", calls(("pay", 5)), "{results}")
    provider.failures["pay 5"] = [500]
    site = await host(agent_for("desk", tools=[pay]), approvers=approvers)

    await site.reaches(await replayed(site, "go"), State.BLOCKED)
    assert provider.seen == {"desk go 1": 1, "pay 5": 1}


async def test_what_the_users_own_handler_approves_is_an_action_and_is_not_asked_for(provider, host):
    handler = HandleDeferredToolCalls(lambda _, requests: requests.build_results(approve_all=True))
    provider.script("desk", "go", calls(("refund", "A-1", 5)), "{results}")
    provider.failures["refund A-1 5"] = [500]
    site = await host(agent_for("desk", tools=[REFUND], capabilities=[handler]))

    await site.reaches(await site.say("go"), State.BLOCKED)


async def test_deferred_calls_and_external_tools_are_questions(provider, host):
    def ask_user(text: str) -> str:
        raise CallDeferred({"ticket": "PRIVATE"}, kind="question")

    takes_a_city = {"type": "object", "properties": {"city": {"type": "string"}}}
    external = ExternalToolset([ToolDefinition(name="weather", parameters_json_schema=takes_a_city)])
    provider.script("desk", "go", calls(("ask_user", "Which size?"), ("weather", "Oslo")), "{results}")
    site = await host(agent_for("desk", tools=[ask_user], toolsets=[external]))

    key = await site.say("go")
    asked = (await site.until(key, lambda status: len(status.questions) == 2)).status.questions
    ids = {question.prompt: question.id for question in asked}
    await site.parked(key)
    await site.answer(key, ids["Which size?"], "<large>")
    declined = {ids['What is the result of weather with {"city": "Oslo"}?']: Answer(declined=True)}
    await site.gateway.answer(site.identity, key, declined)

    result = await site.result(key)
    assert result.startswith("<large>")
    assert "declined" in result
    assert "PRIVATE" not in await all_that_clients_see(site, key)


async def test_a_replay_tells_the_model_what_it_was_told_of_retries_objects_images_and_errors(provider, host):
    class Parcel(BaseModel):
        kilos: int

    ran = []

    def check(ctx, order):
        ran.append("check")

    def picky(order: str) -> str:
        ran.append("picky")
        raise ModelRetry("Name another order.")

    def photo() -> ToolReturn:
        ran.append("photo")
        return ToolReturn(Parcel(kilos=3), content=[BinaryImage(b"\x89PNG\xff", media_type="image/png")])

    def broken() -> str:
        ran.append("broken")
        raise KeyError("shelf")

    def explain(ctx, *, error, **_):
        return f"A KeyError: {isinstance(error, KeyError)}"

    first = calls(("picky", "A-1"), ("photo",), ("broken",), ("look_up", {"not": "text"}))
    provider.script("desk", "go", first, THEN_A_REPLAY, "Done.")
    tools = [Tool(picky, args_validator=check), photo, broken, look_up, REFUND]
    site = await host(agent_for("desk", tools=tools, capabilities=[Hooks(tool_execute_error=explain)]))

    assert await site.result(await replayed(site, "go")) == "Done."

    live, again = (provider.requests[f"desk go {number}"]["messages"][1:] for number in (2, 3))
    assert again[: len(live)] == live
    for told in ("Name another order.", '{"kilos":3}', "data:image/png;base64,iVBOR/8=", "A KeyError: True"):
        assert told in str(live)
    assert sorted(ran) == ["broken", "check", "photo", "picky"]


async def test_an_action_may_refuse_its_arguments_but_one_that_times_out_blocks(provider, host):
    async def mail(to: str) -> str:
        if to == "nobody":
            raise ModelRetry("Who?")
        await asyncio.Event().wait()

    provider.script("desk", "go", calls(("mail", ["no", "text"])), calls(("mail", "nobody")), calls(("mail", "bob")))
    site = await host(agent_for("desk", tools=[Tool(mail, timeout=0.01)], retries=3), actions=["mail"])

    await site.reaches(await site.say("go"), State.BLOCKED)
    assert list(provider.seen) == ["desk go 1", "desk go 2", "desk go 3"]


@pytest.mark.install
async def test_an_mcp_action_blocks_if_it_fails_and_a_replay_keeps_the_tools_that_were_listed(provider, host, stack):
    server = MCPServer("stock")

    @server.tool()
    async def count(item: str) -> str:
        server.remove_tool("count")
        return await backend.use("count", item)

    @server.tool()
    async def order(kilos: int) -> str:
        return await backend.use("order", kilos)

    url = await stack.enter_async_context(served(server.streamable_http_app()))
    provider.script("clerk", "go", calls(("count", "tea")), calls(("order", "many")), calls(("order", 3)))
    provider.failures["order 3"] = [500]
    site = await host(with_mcp(f"{url}/mcp"), approvers={"order": None})

    key = await replayed(site, "go")
    await site.until(key, lambda status: [it for it in status.questions if it.approval.details == {"kilos": 3}])
    await site.answer(key, (await question_in(site, key)).id, APPROVED)

    await site.reaches(key, State.BLOCKED)
    assert "<count tea>" in map(text_of, provider.requests["clerk go 3"]["messages"])
    assert set(provider.seen.values()) == {1}


async def test_toolsets_of_every_kind_are_recorded_without_ids(provider, host):
    class AddsATool(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return CombinedToolset([toolset, FunctionToolset([Tool(search, name="added")])])

    on_demand = Capability(id="post", description="Mail.", tools=[Tool(search, name="loaded")], defer_loading=True)
    toolsets = [FunctionToolset([send_mail]).prefixed("office"), lambda _: FunctionToolset([look_up])]
    first = calls(("added", "a"), ("look_up", "b"), ("load_capability", "post"))
    provider.script("desk", "go", first, calls(("loaded", "c")), calls(("office_send_mail", "bob")), "{results}")
    agent = agent_for("desk", toolsets=toolsets, capabilities=[AddsATool(), on_demand])
    site = await host(agent, approvers={"send_mail": None})

    result = await site.result(await replayed(site, "go"))

    assert result.startswith("<search a> <look_up b>")
    assert result.endswith("<search c> <send_mail bob>")
    assert set(provider.seen.values()) == {1}


class Mailer(WrapperToolset):
    """It adds a tool, and notes each call."""

    own = FunctionToolset([send_mail])

    async def get_tools(self, ctx):
        return await super().get_tools(ctx) | await self.own.get_tools(ctx)

    async def call_tool(self, name, tool_args, ctx, tool):
        await backend.use("note", name)
        return await (self.own if name == "send_mail" else self.wrapped).call_tool(name, tool_args, ctx, tool)


@pytest.mark.parametrize("made", ["once", "for each run", "for each step"])
async def test_a_replay_runs_no_wrapper_again_and_no_tool_that_is_marked_as_not_durable(provider, host, made):
    first = calls(("send_mail", "bob"), ("look_up", "a"), ("search", "b"))
    provider.script("desk", "go", first, THEN_A_REPLAY, "{results}")
    mailer = Mailer(FunctionToolset([Tool(look_up, args_validator=lambda ctx, order: None), refund]))
    agent = agent_for("desk", tools=[Tool(search, durable=False)], toolsets=[mailer] if made == "once" else [])
    if made != "once":
        agent.toolset(per_run_step=made == "for each step")(lambda _: mailer)
    site = await host(agent, approvers={"refund": None})

    assert await site.result(await replayed(site, "go")) == "<send_mail bob> <look_up a> <search b> <refund A-1 5>"
    assert set(provider.seen.values()) == {1}


async def test_a_wrappers_own_tool_can_be_an_action(provider, host):
    provider.script("desk", "go", calls(("send_mail", "bob")), "{results}")
    provider.failures["send_mail bob"] = [500]
    site = await host(agent_for("desk", toolsets=[Mailer(FunctionToolset())]), actions=["send_mail"])

    await site.reaches(await site.say("go"), State.BLOCKED)


@pytest.mark.install
@pytest.mark.parametrize("place", ["tool", "instructions"])
@pytest.mark.parametrize("first", [[calls(("send_mail", "bob"))], []], ids=["after an action", "only an approval"])
async def test_a_sub_agent_with_the_time_in_its_prompt_repeats_no_action_and_reuses_no_approval(
    provider, host, monkeypatch, place, first
):
    async def pay() -> str:
        return (await billing.run(f"broken\n{time.time_ns()}")).output

    billing = agent_for("billing", tools=[send_mail, REFUND])
    provider.script("desk", "go", calls(("pay",)), "{results}")
    provider.script("billing", "broken", *first, THEN_A_REPLAY, "{results}")
    agent = agent_for("desk", tools=[pay])
    if place == "instructions":
        agent.instructions(pay)
    site = await host(agent, actions=["send_mail"])
    monkeypatch.setattr("durabridge.engine.ctx.lookouts.ACTION_PATIENCE", 1)
    monkeypatch.setattr("durabridge.engine.runs.phases.REPLAY_PATIENCE", 2)

    key = await site.say("go")
    asked = await question_in(site, key)
    await site.answer(key, asked.id, APPROVED)

    if first or place == "instructions":
        await site.reaches(key, State.BLOCKED)
    else:
        await site.until(key, lambda status: [it for it in status.questions if it.id != asked.id])
    assert (provider.seen["send_mail bob"], provider.seen["refund A-1 5"]) == (len(first), 0)


async def test_a_tool_that_submits_the_output_is_refused_with_the_reason(provider, host):
    async def finish(ctx: RunContext) -> str:
        await ctx.submit_output("final_result", {"number": "F-7", "cents": 5})
        return "Submitted."

    provider.script("desk", "go", calls(("finish",)), "{results}")
    site = await host(agent_for("desk", tools=[Tool(finish, durable=False)], output_type=backend.Invoice))

    assert "submit_output" in await failure_of(site, await site.say("go"))


async def test_tool_search_and_a_workspace_hold_in_a_replay(provider, host, tmp_path):
    async def read(ctx: RunContext) -> str:
        await backend.use("read")
        return await ctx.workspace.read_text("note.txt")

    agent = agent_for("desk", tools=[Tool(read, defer_loading=True), REFUND], capabilities=[LocalWorkspace(tmp_path)])

    @agent.instructions
    async def house_rules(ctx: RunContext) -> str:
        return await ctx.workspace.read_text("note.txt")

    (tmp_path / "note.txt").write_text("<milk>")
    provider.script("desk", "go", calls(("search_tools", ["read"])), calls(("read",)), THEN_A_REPLAY, "{results}")
    site = await host(agent)

    assert (await site.result(await replayed(site, "go"))).endswith("<milk> <refund A-1 5>")
    assert set(provider.seen.values()) == {1}
