"""Pydantic AI's outputs, models and refusals, and its own suite for durable engines."""

from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import apsw
import pytest
from mcp.server import MCPServer
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter
from pydantic_ai import (
    Agent,
    DeferredToolRequests,
    FunctionToolset,
    InstrumentationSettings,
    ModelResponse,
    ModelRetry,
    NativeOutput,
    TextOutput,
    TextPart,
    ToolOutput,
    UsageLimits,
)
from pydantic_ai.capabilities import (
    MCP,
    AbstractCapability,
    Hooks,
    Instrumentation,
    ModelFallback,
)
from pydantic_ai.durable_exec.conformance import DurableEngineSuite, EngineRun
from pydantic_ai.mcp import MCPToolset
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from durabridge import Context, SetupError, State
from durabridge_adapters.agents import run_agent
from durabridge_adapters.pydantic_ai import PydanticAgent
from durabridge_adapters.pydantic_ai.durability import Durability
from tests.adapters import backend
from tests.adapters.agents.pydantic_ai import REFUND, agent_for, look_up, model, send_mail
from tests.adapters.provider import Reply, calls
from tests.adapters.turns import THEN_A_REPLAY, all_that_clients_see, failure_of, replayed


@pytest.mark.parametrize("guard", ["validator", "hook", "capability", "text output", "model"])
async def test_no_text_is_streamed_that_a_guard_has_yet_to_pass(provider, host, guard):
    def censor(text: str) -> str:
        return text.replace("SECRET", "***")

    class Censor(AbstractCapability):
        async def after_output_process(self, ctx, *, output_context, output):
            return censor(output)

    class CensoredModel(WrapperModel):
        async def request(self, *request):
            return ModelResponse([TextPart(censor((await super().request(*request)).text))])

    hooks = Hooks(after_output_process=lambda ctx, *, output_context, output: censor(output))
    options = {
        "hook": {"capabilities": [hooks]},
        "capability": {"capabilities": [Censor()]},
        "text output": {"output_type": TextOutput(censor)},
        "model": {"model": CensoredModel(model())},
    }
    agent = agent_for("desk", **options.get(guard, {}))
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


@pytest.mark.parametrize("named", ["final_result", "send_mail"])
async def test_an_output_function_that_is_given_approvers_is_refused_and_not_run(provider, host, named):
    provider.script("desk", "go", calls(("final_result", "bob")))
    site = await host(agent_for("desk", output_type=send_mail), approvers={named: None})

    assert "is an output" in await failure_of(site, await site.say("go"))
    assert not provider.seen["send_mail bob"]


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
        assert units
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


@pytest.mark.install
class TestDurableEngine(Suite):
    cases = Suite.cases | {"MCP": replace(Suite.cases["MCP"], build=mcp_case)}

    @pytest.fixture
    def engine(self, app, launch, store_url):
        return Engine(app, launch, store_url.removeprefix("sqlite:///"))
