"""What is particular to the OpenAI Agents SDK: its models, guardrails, hooks, handoffs and runs within runs."""

import json
import uuid
from dataclasses import replace

import pytest
from agents import (
    Agent,
    AgentHooks,
    GuardrailFunctionOutput,
    ModelSettings,
    MultiProvider,
    OpenAIChatCompletionsModel,
    RunConfig,
    RunContextWrapper,
    RunHooks,
    Runner,
    SQLiteSession,
    function_tool,
    handoff,
    input_guardrail,
    output_guardrail,
)
from agents.extensions.handoff_filters import remove_all_tools
from agents.realtime import RealtimeAgent
from agents.sandbox import SandboxAgent

from durabridge import Budget, SetupError, State
from durabridge_adapters.agents import RETRY
from tests.adapters import backend
from tests.adapters.agents.openai_agents import (
    Person,
    agent,
    client,
    look_up,
    notes,
    personal,
    refund,
    responses_model,
    search,
)
from tests.adapters.provider import Reply, calls, text_of
from tests.adapters.turns import APPROVED, PAY, all_that_clients_see, approved_result, failure_of, question_in
from tests.support import eventually


async def test_the_responses_api_streams_and_gets_its_reasoning_items_back(provider, host):
    provider.script("desk", "broken", calls(("look_up", "A-1"), text="Let me look."), PAY, "Did {results}")
    provider.script("desk", "thanks", "Welcome.")
    midway = provider.hold("desk broken 1 midway")
    desk = agent("desk", model=backend.MODEL, tools=[look_up, refund])
    site = await host(desk, config=RunConfig(model_provider=MultiProvider(openai_client=client())))

    key = await site.say("broken")
    await site.streamed(key, "Let ")
    midway.open()
    await site.answer(key, (await question_in(site, key)).id, APPROVED)
    assert await site.result(key) == "Did <look_up A-1> <refund A-1 5>"
    assert await site.result(await site.say("thanks", after=key)) == "Welcome."

    assert set(provider.seen.values()) == {1}
    assert "PRIVATE" not in await all_that_clients_see(site, key)
    assert (await site.get(key)).usage["tokens"] == 3 * 120
    earlier, later = provider.requests["desk broken 3"]["input"], provider.requests["desk thanks 1"]["input"]
    assert later[: len(earlier)] == earlier
    sealed = [it["encrypted_content"] for it in later if it.get("type") == "reasoning"]
    assert sealed == [f"sealed desk broken {n}" for n in (1, 2, 3)]


async def test_an_agent_with_no_model_sends_what_it_sends_outside(provider, host):
    provider.script("desk", "hello", "Good day.")
    desk = Agent("desk", instructions=backend.instructions("desk"), tools=[look_up])
    config = RunConfig(model_provider=MultiProvider(openai_client=client()))
    await Runner.run(desk, "hello", run_config=config)
    outside = provider.requests["desk hello 1"]
    site = await host(desk, config=config)

    assert await site.result(await site.say("hello")) == "Good day."
    assert "reasoning" in outside
    assert provider.requests["desk hello 1"] == outside | {"stream": True}


async def test_the_default_client_takes_its_key_from_the_environment_or_says_that_it_has_none(
    provider, host, monkeypatch
):
    provider.script("desk", "hello", "Good day.")
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.delenv("OPENAI_API_KEY", raising=False)
    monkeypatch.delenv("OPENAI_ADMIN_KEY", raising=False)
    monkeypatch.setenv("OPENAI_BASE_URL", f"{provider.url}/v1")
    site = await host(Agent("desk", instructions=backend.instructions("desk"), model=backend.MODEL))

    assert "no credentials" in await failure_of(site, await site.say("hello"))
    monkeypatch.setenv("OPENAI_API_KEY", "dummy")
    assert await site.result(await site.say("hello")) == "Good day."


async def test_a_stream_that_fails_after_its_status_is_tried_again(provider, host, clock):
    provider.script("desk", "hello", "Good day.")
    provider.breaks["desk hello 1"] = ["server_error"]
    site = await host(agent("desk", model=responses_model()))

    key = await site.say("hello")
    await eventually(lambda: provider.seen)
    await site.parked(key)
    clock.advance(31)

    assert await site.result(key) == "Good day."
    assert provider.seen == {"desk hello 1": 2}


async def test_the_models_timeout_is_for_one_try(provider, host):
    provider.script("desk", "hello", "Good day.")
    provider.hold("desk hello 1")
    desk = agent("desk", model_settings=ModelSettings(timeout=0.01))
    site = await host(desk, model_retry=replace(RETRY, attempts=1))

    assert "could not be reached" in await failure_of(site, await site.say("hello"))


async def test_a_model_that_cannot_stream_answers_all_the_same(provider, host):
    class Plain(OpenAIChatCompletionsModel):
        def stream_response(self, *args, **keywords):
            raise NotImplementedError

    provider.script("desk", "hello", "Good day.")
    site = await host(agent("desk", model=Plain(backend.MODEL, client())))

    key = await site.say("hello")

    assert await site.result(key) == "Good day."
    assert (await site.get(key)).usage["tokens"] == 120


async def test_max_turns_can_be_set_and_ends_in_a_reason(provider, host):
    provider.script("desk", "dig", *[calls(("look_up", "A-1"))] * 9)
    site = await host(agent("desk", tools=[look_up]), config={"max_turns": 2})

    assert "max_turns" in await failure_of(site, await site.say("dig"))
    assert provider.seen["look_up A-1"] == 2


@pytest.mark.parametrize("way", ["run", "run_sync", "run_streamed", "as_tool with on_stream"])
async def test_a_run_that_a_tool_starts_is_recorded_counted_and_asks_for_approval(provider, host, way):
    helper, heard = agent("helper", tools=[search, refund]), []

    async def run(topic: str) -> str:
        result = await Runner.run(helper, topic)
        return result.final_output if result.last_agent is helper else "another agent"

    def run_sync(topic: str) -> str:
        return Runner.run_sync(helper, topic).final_output

    async def run_streamed(topic: str) -> str:
        events = [it.data async for it in Runner.run_streamed(helper, topic).stream_events() if hasattr(it, "data")]
        return "".join(it.delta for it in events if it.type == "response.output_text.delta")

    tools = {it.__name__: function_tool(it, name_override="study") for it in (run, run_sync, run_streamed)}
    tool = tools.get(way) or helper.as_tool("study", "Study.", on_stream=heard.append)
    provider.script("desk", "go", calls(("study", "tea")), "Heard {results}")
    provider.script("helper", "tea", calls(("search", "tea")), PAY, "<{results}>")
    site = await host(agent("desk", tools=[tool]), actions=["search"])

    key = await site.say("go")
    await site.answer(key, (await question_in(site, key)).id, APPROVED)

    assert await site.result(key) == "Heard <<search tea> <refund A-1 5>>"
    assert set(provider.seen.values()) == {1}
    assert (await site.get(key)).usage["tokens"] == 5 * 120


async def test_a_sub_agents_session_gets_each_message_once(provider, host):
    session = SQLiteSession("helper")
    study = agent("helper", tools=[refund]).as_tool("study", "Study.", session=session)
    provider.script("desk", "go", calls(("study", "tea")), "{results}")
    provider.script("helper", "tea", PAY, "{results}")

    assert await approved_result(await host(agent("desk", tools=[study])), "go") == "<refund A-1 5>"
    assert [it.get("role") for it in await session.get_items()].count("user") == 1
    session.close()


async def test_a_budget_that_a_sub_agent_spends_is_not_told_to_the_model_as_a_tools_error(provider, host):
    study = agent("helper", tools=[search]).as_tool("study", "Study.")
    provider.script("desk", "go", calls(("study", "tea")))
    provider.script("helper", "tea", *[calls(("search", "tea"))] * 3)
    site = await host(agent("desk", tools=[study], tool_use_behavior="stop_on_first_tool"), budget=Budget(tokens=200))

    assert "budget" in await failure_of(site, await site.say("go"))


async def test_an_input_guardrail_rejects_before_the_model_and_the_message_is_not_remembered(provider, host):
    judge = agent("judge")

    @input_guardrail
    async def on_topic(context, agent, text):
        verdict = await Runner.run(judge, text.splitlines()[-1])
        return GuardrailFunctionOutput(verdict, tripwire_triggered=verdict.final_output == "PRIVATE no")

    provider.script("judge", "homework", "PRIVATE no")
    provider.script("judge", "broken", "PRIVATE yes")
    provider.script("desk", "broken", PAY, "{results}")
    site = await host(agent("desk", tools=[refund], input_guardrails=[on_topic]))

    first = await site.say("homework")
    assert "guardrail" in (await site.reaches(first, State.REJECTED)).status.text
    key = await site.say("broken", after=first)
    await site.answer(key, (await question_in(site, key)).id, APPROVED)
    assert await site.result(key) == "<refund A-1 5>"
    await site.reaches(await site.say("homework", after=key), State.REJECTED)

    assert {label: count for label, count in provider.seen.items() if count > 1} == {"judge homework 1": 2}
    assert "homework" not in json.dumps([it for label, it in provider.requests.items() if label.startswith("desk")])
    assert "PRIVATE" not in await all_that_clients_see(site, first) + await all_that_clients_see(site, key)
    assert (await site.get(key)).usage["tokens"] == 3 * 120


async def test_no_text_goes_out_that_an_output_guardrail_has_not_passed(provider, host):
    @output_guardrail
    def discreet(context, agent, output):
        return GuardrailFunctionOutput(None, tripwire_triggered="SECRET" in output)

    provider.script("desk", "tell", "It is SECRET.")
    provider.script("desk", "hello", "Good day.")
    site = await host(agent("desk", output_guardrails=[discreet]))

    key = await site.say("tell")

    assert "withheld" in (await site.reaches(key, State.REJECTED)).status.text
    assert "SECRET" not in await all_that_clients_see(site, key)
    assert await site.result(await site.say("hello")) == "Good day."


async def test_hooks_run_once_and_get_the_users_own_agent(provider, host):
    seen = []

    class OfAgent(AgentHooks):
        async def on_start(self, context, agent):
            seen.append(("start", agent is desk))
            context.context.notes.append("<started>")

        async def on_tool_start(self, context, agent, tool):
            seen.append((tool.name, tool in desk.tools))

    class OfRun(RunHooks):
        async def on_llm_end(self, context, agent, response):
            seen.append(("tokens", context.usage.total_tokens))

    provider.script("desk", "go", PAY, calls(("notes",)), "{results}")
    desk = agent("desk", tools=[refund, notes], hooks=OfAgent())
    site = await host(desk, deps=lambda ctx: Person("Ann"), config={"hooks": OfRun()})

    assert await approved_result(site, "go") == "<refund A-1 5> <started>"
    tokens = [("tokens", n * 120) for n in (1, 2, 3)]
    assert seen == [("start", True), tokens[0], ("refund", True), tokens[1], ("notes", True), tokens[2]]


async def test_handoffs_may_be_cyclic_and_on_handoff_runs_once_and_a_filter_costs_no_memory(provider, host):
    tickets = []

    def open_ticket(context: RunContextWrapper[Person]):
        tickets.append(f"<{uuid.uuid4()}>")
        context.context.notes.append(tickets[-1])

    billing = agent("billing", tools=[refund, notes])
    to_billing = handoff(billing, on_handoff=open_ticket, input_filter=remove_all_tools)
    triage = agent("triage", tools=[look_up], handoffs=[to_billing])
    billing.handoffs.append(triage)
    provider.script("triage", "broken", calls(("look_up", "A-1")), calls(("transfer",)))
    provider.script("billing", "broken", PAY, calls(("notes",)), "{results}")
    provider.script("triage", "thanks", "Welcome.")
    site = await host(triage, deps=lambda ctx: Person("Ann"))

    key = await site.say("broken")
    await site.answer(key, (await question_in(site, key)).id, APPROVED)

    result = await site.result(key)
    assert [result] == [f"<refund A-1 5> {ticket}" for ticket in tickets]
    assert "look_up" not in json.dumps(provider.requests["billing broken 3"]["messages"])
    assert await site.result(await site.say("thanks", after=key)) == "Welcome."
    assert "<look_up A-1>" in map(text_of, provider.requests["triage thanks 1"]["messages"])


async def test_the_result_may_have_the_type_of_an_agent_that_was_handed_to(provider, host):
    provider.script("triage", "read it", calls(("transfer",)))
    provider.script("extractor", "read it", Reply(output={"number": "F-7", "cents": 4000}))
    provider.script("triage", "hello", "Good day.")
    site = await host(agent("triage", handoffs=[agent("extractor", output_type=backend.Invoice)]))

    assert await site.result(await site.say("read it")) == {"number": "F-7", "cents": 4000}
    assert await site.result(await site.say("hello")) == "Good day."


@pytest.mark.parametrize(
    ("make", "options", "reason"),
    [
        (lambda: RealtimeAgent("voice"), {}, "open connection"),
        (lambda: Agent("desk", handoffs=[handoff(SandboxAgent(name="coder"))]), {}, "'coder' works in a sandbox"),
        (personal, {}, r"needs a context.*Person"),
        (lambda: Agent[Person]("desk"), {}, r"needs a context.*Person"),
        (lambda: Agent("desk"), {"config": {"session": object()}}, "remembered without a session"),
    ],
)
async def test_what_cannot_be_durable_is_refused_at_start_up(provider, app, make, options, reason):
    with pytest.raises(SetupError, match=reason):
        app.add(make(), **options)
