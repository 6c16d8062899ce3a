"""What is particular to Pydantic AI, and its own suite for durable engines."""

import asyncio
import time
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import apsw
import pytest
from mcp.server import MCPServer
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic import BaseModel
from pydantic_ai import (
    Agent,
    ApprovalRequired,
    BinaryImage,
    CallDeferred,
    DeferredToolRequests,
    ExternalToolset,
    FunctionToolset,
    InstrumentationSettings,
    ModelResponse,
    ModelRetry,
    NativeOutput,
    RunContext,
    TextOutput,
    TextPart,
    Tool,
    ToolDefinition,
    ToolOutput,
    ToolReturn,
    UsageLimits,
)
from pydantic_ai.capabilities import (
    MCP,
    AbstractCapability,
    Capability,
    HandleDeferredToolCalls,
    Hooks,
    Instrumentation,
    ModelFallback,
    ProcessHistory,
)
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.toolsets import CombinedToolset

from durabridge import Context, SetupError, State
from durabridge.contract import Answer
from durabridge_adapters.agents import run_agent
from durabridge_adapters.pydantic_ai import PydanticAgent
from durabridge_adapters.pydantic_ai.durability import Durability
from tests.adapters import backend
from tests.adapters.agents.pydantic_ai import agent_for, look_up, model, refund, search, send_mail, with_mcp
from tests.adapters.provider import Reply, calls, text_of
from tests.adapters.test_agents import APPROVED, all_that_clients_see, failure_of, question_in
from tests.support import served

REFUND = Tool(refund, requires_approval=True)
THEN_A_REPLAY = calls(("refund", "A-1", 5))


async def replayed(site, text):
    """The key of a turn that asks for one approval, and is replayed after it."""
    key = await site.say(text)
    await site.answer(key, (await question_in(site, key)).id, APPROVED)
    return key


async def test_sub_agents_that_are_built_on_the_spot_or_run_in_threads_are_recorded_and_counted(provider, host):
    async def pay(topic: str) -> str:
        given = agent_for("researcher", model=None, tools=[search]).run("tea", model=model())
        threaded = asyncio.to_thread(agent_for("researcher", tools=[search]).run_sync, "coffee")
        found = [it.output for it in await asyncio.gather(given, threaded)]
        async with agent_for("billing", tools=[REFUND]).run_stream(topic) as streamed:
            return f"<{' '.join(found)} {await streamed.get_output()}>"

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
            summary = await agent_for("writer").run("sum up")
            messages[0].parts[0].content += f"\n{summary.output} {time.time_ns()}"
        return messages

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


@pytest.mark.parametrize("guard", ["validator", "hook", "capability", "text output"])
async def test_no_text_is_streamed_that_a_guard_has_yet_to_pass(provider, host, guard):
    def censor(text: str) -> str:
        return text.replace("SECRET", "***")

    class Censor(AbstractCapability):
        async def after_output_process(self, ctx, *, output_context, output):
            return censor(output)

    hooks = Hooks(after_output_process=lambda ctx, *, output_context, output: censor(output))
    options = {"hook": {"capabilities": [hooks]}, "capability": {"capabilities": [Censor()]}}
    agent = agent_for("desk", **(options | {"text output": {"output_type": TextOutput(censor)}}).get(guard, {}))
    if guard == "validator":
        agent.output_validator(censor)
    provider.script("desk", "go", "It is SECRET.")
    site = await host(agent)

    key = await site.say("go")

    assert await site.result(key) == "It is ***."
    assert "SECRET" not in await all_that_clients_see(site, key)


async def test_text_still_streams_past_listeners_which_see_the_events_too(provider, host):
    agent, heard = agent_for("desk", capabilities=[Hooks(before_run=lambda ctx: None)]), []
    agent.on_event(lambda ctx, event: heard.append(event.event_kind))
    provider.script("desk", "go", "Good day.")
    midway = provider.hold("desk go 1 midway")
    site = await host(agent)

    key = await site.say("go")
    await site.streamed(key, "Good ")
    midway.open()

    assert await site.result(key) == "Good day."
    assert "part_start" in heard


async def test_an_output_function_and_its_retry_are_recorded(provider, app, launch):
    async def file(number: str) -> backend.Invoice:
        await backend.use("file", number)
        if number == "F-0":
            raise ModelRetry("No such invoice.")
        return backend.Invoice(number=number, cents=5)

    provider.script("desk", "go", calls(("file", "F-0")), calls(("file", "F-1")))
    agent = agent_for("desk", output_type=ToolOutput(file, name="file"))

    @app.task
    async def report(ctx: Context) -> str:
        invoice = await run_agent(agent, "go")
        return f"{await ctx.ask('title', 'Title?')} {invoice.number}"

    ann = await launch(app)
    key = await ann.start()
    await ann.answer_later(key, "title", "Filed")

    assert await ann.result(key) == "Filed F-1"
    assert set(provider.seen.values()) == {1}


def count_words(text: str) -> int:
    return len(text.split())


@pytest.mark.parametrize(
    ("output_type", "result_type"),
    [
        ([str, DeferredToolRequests], str),
        (backend.Invoice | DeferredToolRequests | None, backend.Invoice | None),
        ([ToolOutput(list[int]), TextOutput(count_words)], list[int] | int),
        (NativeOutput([backend.Invoice, count_words]), backend.Invoice | int),
        ([backend.Invoice, lambda text: text], Any),
    ],
)
def test_the_result_is_of_what_the_outputs_give(output_type, result_type):
    assert PydanticAgent(Agent("test", output_type=output_type)).output_type == result_type


@pytest.mark.parametrize("output_type", [[str, backend.Invoice], NativeOutput(backend.Invoice)], ids=["tool", "native"])
async def test_structured_turns_store_only_what_they_added_and_stream_no_json(provider, host, output_type):
    provider.script("desk", "go", Reply(output={"number": "F-7", "cents": 4000}))
    site = await host(agent_for("desk", output_type=output_type))

    key, sizes = None, []
    for _ in range(4):
        key = await site.say("go", after=key)
        assert await site.result(key) == {"number": "F-7", "cents": 4000}
        sizes.append(sum(map(len, (await site.store.records(key, "calls")).values())))

    assert sizes[-1] < sizes[1] * 1.05
    assert "TextPart(text='{" not in await all_that_clients_see(site, key)


@pytest.mark.parametrize("way", ["model", "capability"])
async def test_a_fallback_takes_over_at_once_and_in_a_replay_too(provider, host, way):
    first, second = model(), model("gpt-4o")
    options = {"model": FallbackModel(first, second)} if way == "model" else {"capabilities": [ModelFallback(second)]}
    provider.script("desk", "go", THEN_A_REPLAY, "Done.")
    provider.failures["desk go 1"] = [503]
    site = await host(agent_for("desk", tools=[REFUND], **options))

    assert await site.result(await replayed(site, "go")) == "Done."
    assert provider.seen == {"desk go 1": 2, "refund A-1 5": 1, "desk go 2": 1}
    assert provider.requests["desk go 1"]["model"] == "gpt-4o"


async def test_a_model_that_cannot_stream_answers_and_the_agent_gets_no_name(host):
    agent = Agent(FunctionModel(lambda *_: ModelResponse([TextPart("Hello.")])))
    site = await host(agent)

    assert await site.result(await site.say("go")) == "Hello."
    assert agent.name is None


async def test_the_frameworks_own_limits_end_in_a_reason(provider, host):
    provider.script("desk", "dig", *(calls(("look_up", f"A-{n}")) for n in range(9)))
    provider.script("desk", "fumble", *(calls(("look_up", ["PRIVATE"])) for _ in range(9)))
    site = await host(agent_for("desk", tools=[look_up]), config={"usage_limits": UsageLimits(request_limit=3)})

    assert "request_limit of 3" in await failure_of(site, await site.say("dig"))
    reason = await failure_of(site, await site.say("fumble"))
    assert reason == "The model could not use a tool correctly within its limit of retries."


async def test_a_replay_exports_no_span_of_a_finished_call_again(provider, host):
    spans, tracing = InMemorySpanExporter(), TracerProvider()
    tracing.add_span_processor(SimpleSpanProcessor(spans))
    instrumentation = Instrumentation(InstrumentationSettings(tracer_provider=tracing))
    provider.script("desk", "go", calls(("look_up", "A-1")), THEN_A_REPLAY, "Done.")
    site = await host(agent_for("desk", tools=[look_up, REFUND], capabilities=[instrumentation]))

    await site.result(await replayed(site, "go"))

    names = [span.name for span in spans.get_finished_spans()]
    assert (names.count(f"chat {backend.MODEL}"), names.count("execute_tool look_up")) == (3, 1)


class NeverDurable(AbstractCapability):
    def durable_unsupported_reason(self, spec):
        return "it keeps a socket open"


@pytest.mark.parametrize(
    ("agent", "options", "reason"),
    [
        (Agent("test", deps_type=backend.Invoice), {}, "needs deps of the type Invoice"),
        (Agent(), {}, "has no model"),
        (Agent("test"), {"config": {"message_history": []}}, "cannot set 'message_history'"),
        (Agent("test"), {"config": UsageLimits()}, "arguments of Agent.run"),
        (Agent("test", capabilities=[NeverDurable()]), {}, "NeverDurable.*it keeps a socket open"),
        (FunctionToolset(), {}, "only an Agent can be served"),
    ],
)
def test_what_cannot_be_served_is_refused_at_start_up(app, agent, options, reason):
    with pytest.raises(SetupError, match=reason):
        app.add(agent, **options)


@pytest.mark.install  # importing the two engines is slow
@pytest.mark.filterwarnings("ignore:.*Agent. is deprecated")
def test_an_agent_of_another_durable_engine_is_refused(app):
    from pydantic_ai.durable_exec.dbos import DBOSAgent, DBOSDurability
    from pydantic_ai.durable_exec.temporal import TemporalAgent, TemporalDurability

    for engine, reason in ((TemporalDurability, "runs on Temporal"), (DBOSDurability, "runs on DBOS")):
        with pytest.raises(SetupError, match=reason):
            app.add(Agent("test", name=engine.__name__, capabilities=[engine()]))
    for wrapper in (TemporalAgent, DBOSAgent):
        with pytest.raises(SetupError, match="another durable engine"):
            app.add(wrapper(Agent("test", name=wrapper.__name__)))


@dataclass
class Engine:
    """The task runs the agent and then parks. Waking it replays the whole record, and a retry the part that is left."""

    app: Any
    launch: Any
    database: str
    name = "durabridge"

    def durability(self):
        return Durability()

    async def run(self, agent, prompt):
        self.outputs = []

        @self.app.task
        async def run(ctx: Context) -> None:
            self.outputs.append(await run_agent(agent, prompt))
            for question in ("again 1", "again 2"):
                await ctx.ask(question, "Again?")

        self.ann = await self.launch(self.app)
        return await self._parked(await self.ann.start(), "again 1")

    async def recover(self, run, *, after=None):
        if after is None:
            await self.ann.answer(run.id, "again 1", "yes")
            return await self._parked(run.id, "again 2")
        await self.ann.cancel(run.id)
        await self.ann.reaches(run.id, State.CANCELED)
        for name in (await self.ann.store.records(run.id, "calls")).keys() - run.units[:after]:
            self._sql("DELETE FROM records WHERE section = 'calls' AND name = ?", name)
        return await self._parked(await self.app.retry(run.id), "again 1")

    async def _parked(self, key, question):
        view = await self.ann.until(key, lambda it: it.state.is_terminal or question in [q.id for q in it.questions])
        assert not view.status.state.is_terminal, await self.ann.supervisor.problem(key)
        await self.ann.parked(key)
        own = await self.ann.store.records(key, "calls")
        in_order = self._sql("SELECT name FROM records WHERE section = 'calls' GROUP BY name ORDER BY min(rowid)")
        units = [name for (name,) in in_order if name in own and "/" in name]
        return EngineRun(key, self.outputs.pop(), units)

    def _sql(self, statement, *values):
        with closing(apsw.Connection(self.database)) as database:
            database.set_busy_timeout(5000)
            return database.execute(statement, values).fetchall()


def mcp_case(_):
    """The suite's own stand-in for a server needs FastMCP's server, so this is the same one on the official SDK."""
    server = MCPServer("extra", instructions="Extra server instructions.")
    server.add_tool(lambda: "extra", name="extra_tool")
    return [MCP(local=MCPToolset(server, id="extra"))]


# The suite without its mark for anyio's plugin, which would run it on another event loop than our fixtures.
_LEFT_OUT = ("pytestmark", "__dict__", "__weakref__")
Suite = type("Suite", (), {name: it for name, it in vars(DurableEngineSuite).items() if name not in _LEFT_OUT})


class TestDurableEngine(Suite):
    cases = Suite.cases | {"MCP": replace(Suite.cases["MCP"], build=mcp_case)}

    @pytest.fixture
    def engine(self, app, launch, store_url):
        return Engine(app, launch, store_url.removeprefix("sqlite:///"))
