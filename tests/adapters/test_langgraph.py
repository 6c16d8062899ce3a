"""What is particular to LangChain and LangGraph. Each wait for an answer is followed by a replay."""

import ast
import gc
import itertools
import operator
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Annotated

import pytest
from langchain.agents import create_agent
from langchain.agents import middleware as builtin
from langchain.messages import AIMessage, HumanMessage, RemoveMessage
from langchain.tools import tool
from langchain_core.language_models import GenericFakeChatModel
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import entrypoint, task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode, create_react_agent, tools_condition
from langgraph.store.memory import InMemoryStore
from langgraph.types import Command, Send, interrupt
from mcp.server import MCPServer
from mcp.server.mcpserver import Context as McpContext
from mcp.types import ElicitRequest, ElicitRequestFormParams, InputRequiredResult
from pydantic import BaseModel
from typing_extensions import TypedDict

from durabridge import Context, Identity, SetupError, State
from durabridge_adapters.agents import run_agent
from durabridge_adapters.langgraph.sources import tree_of
from durabridge_adapters.langgraph.stores import store_for
from tests.adapters import backend
from tests.adapters.agents.langgraph import (
    agent,
    line,
    look_up,
    model,
    personal,
    refund,
    search,
    send_mail,
    told,
    track,
    with_mcp,
)
from tests.adapters.provider import Reply, calls, text_of
from tests.adapters.turns import APPROVED, all_that_clients_see, answered, failure_of
from tests.support import served


async def test_sync_nodes_that_call_models_and_tools_themselves_record_each_call(provider, host):
    bound, tools = model().bind_tools([track, send_mail]), {it.name: it for it in (track, send_mail)}

    def chat(state):
        return {"messages": [bound.invoke(told("desk", *state["messages"]))]}

    async def act(state):
        return {"messages": [await tools[it["name"]].ainvoke(it) for it in state["messages"][-1].tool_calls]}

    graph = StateGraph(MessagesState).add_node(chat).add_node("tools", act).add_edge(START, "chat")
    graph.add_conditional_edges("chat", tools_condition, ["tools", END]).add_edge("tools", "chat")
    mails = calls(("track", "A-1"), ("send_mail", "bob"), ("send_mail", "eve"))
    provider.script("desk", "go", mails, "Well: {results}")
    midway = provider.hold("desk go 2 midway")
    site = await host(graph.compile(checkpointer=InMemorySaver()), approvers={"send_mail": None})

    key = await site.say("go")
    await answered(site, key, APPROVED, {"approved": False, "reason": "a spy"})
    await site.streamed(key, "Well: ")
    midway.open()

    result = await site.result(key)
    assert result.startswith("Well: <track A-1> <send_mail bob>")
    assert "a spy" in result
    assert provider.seen == {"desk go 1": 1, "track A-1": 1, "send_mail bob": 1, "desk go 2": 1}
    assert (await site.get(key)).usage["tokens"] == 240


async def test_interrupts_are_questions_and_repeat_no_call_and_no_finished_node(provider, host):
    llm, runs = model(), Counter()

    class Verdict(BaseModel):
        stars: int

    def prepare(state):
        runs["prepare"] += 1

    def write(state):
        draft = "".join(chunk.text for chunk in llm.stream(told("writer", *state["messages"])))
        verdict = interrupt({"question": "How good?", "draft": draft}, response_schema=Verdict)
        return {"messages": [AIMessage(f"{draft} {verdict.stars} {interrupt('Signed by?')}")]}

    inner = line(prepare, write, checkpointer=InMemorySaver())

    def outer(state):
        return inner.invoke(state)

    provider.script("writer", "poem", "Roses.")
    site = await host(line(outer))

    key = await site.say("poem")
    first, second = await answered(site, key, {"stars": 4}, "Ann")

    assert await site.result(key) == "Roses. 4 Ann"
    assert (first.prompt, second.prompt) == ('How good?\n\n{\n  "draft": "Roses."\n}', "Signed by?")
    assert first.schema["required"] == ["stars"]
    assert (runs, provider.seen) == ({"prepare": 1}, {"writer poem 1": 1})


async def test_parallel_tools_of_one_node_each_ask_their_own_question(provider, host):
    @tool
    async def ask(question: str) -> str:
        """Ask the user."""
        return f"<{interrupt(question)}>"

    llm = model().bind_tools([ask])

    async def chat(state):
        return {"messages": [await llm.ainvoke(told("desk", *state["messages"]))]}

    graph = StateGraph(MessagesState).add_node(chat).add_node(ToolNode([ask])).add_edge(START, "chat")
    graph.add_conditional_edges("chat", tools_condition).add_edge("tools", "chat")
    provider.script("desk", "go", calls(("ask", "one"), ("ask", "two")), "{results}")
    site = await host(graph.compile())

    key = await site.say("go")
    for question in (await site.until(key, lambda status: len(status.questions) == 2)).status.questions:
        await site.answer(key, question.id, question.prompt.upper())

    assert await site.result(key) == "<ONE> <TWO>"


@pytest.mark.parametrize("mode", ["batched", "per_call"])
async def test_a_reviewer_who_may_not_reject_is_asked_for_other_arguments(provider, host, mode):
    review = builtin.HumanInTheLoopMiddleware(
        {"refund": {"allowed_decisions": ["approve", "edit"]}}, interrupt_mode=mode
    )
    provider.script("desk", "broken", calls(("refund", "A-1", 900)), "{results}")
    site = await host(agent("desk", [refund], [review]))

    key = await site.say("broken")
    await answered(site, key, {"approved": False}, {"order": "A-1", "cents": 9})

    assert await site.result(key) == "<refund A-1 9>"
    assert any("tool refund" in name for name in await site.store.records(key, "actions"))


@pytest.mark.filterwarnings("ignore:create_react_agent")
async def test_interrupt_before_the_tools_is_an_approval_of_each_call(provider, host):
    provider.script("desk", "where", calls(("track", "A-1")), "{results}")
    prompt = backend.instructions("desk")
    site = await host(create_react_agent(model(), [track], prompt=prompt, interrupt_before=["tools"]))

    key = await site.say("where")
    [question] = await answered(site, key, APPROVED)

    assert (question.approval.tool, question.approval.details) == ("track", {"order": "A-1"})
    assert await site.result(key) == "<track A-1>"


class Jokes(TypedDict):
    topics: list[str]
    jokes: Annotated[list[str], operator.add]
    best: str


def jokes():
    llm = model()

    def spread(state):
        return [Send("joke", topic) for topic in random.sample(state["topics"], 2)]

    async def joke(topic):
        return Command(update={"jokes": [(await llm.ainvoke(told("comic", HumanMessage(topic)))).text]}, goto="pick")

    def pick(state):
        return {"best": interrupt(state["jokes"])}

    return StateGraph(Jokes).add_node(joke).add_node(pick).add_conditional_edges(START, spread).compile(name="jokes")


async def test_a_graph_without_messages_has_its_own_arguments_and_result_and_its_routes_are_recorded(provider, host):
    topics = [f"topic{n}" for n in range(30)]
    for topic in topics:
        provider.script("comic", topic, f"On {topic}.")
    site = await host(jokes())

    key = await site.start(topics=topics)
    await answered(site, key, "Neither.")

    result, spec = await site.result(key), site.gateway.spec("jokes")
    assert (result["best"], len(result["jokes"]), list(provider.seen.values())) == ("Neither.", 2, [1, 1])
    assert spec.input_schema["properties"].keys() == spec.output_schema["properties"].keys() == result.keys()


async def test_the_functional_api_records_each_task_also_inside_a_task_of_ones_own(provider, app, launch):
    runs = Counter()

    @task
    def double(number: int) -> int:
        runs[number] += 1
        return number * 2

    @task
    def confirm(total: int) -> str:
        return f"{total} {interrupt('Unit?')}"

    @entrypoint(checkpointer=InMemorySaver())
    def add_up(numbers: list[int]) -> str:
        return confirm(sum(it.result() for it in [double(number) for number in numbers])).result()

    @app.task
    async def mine(ctx: Context) -> str:
        return await run_agent(add_up, {"numbers": [1, 2]})

    app.add(add_up)
    ann = await launch(app)
    for key in (await ann.start("add_up", numbers=[1, 2]), await ann.start("mine")):
        [question] = (await ann.reaches(key, State.INPUT_REQUIRED)).status.questions
        await ann.answer(key, question.id, "kg")
        assert await ann.result(key) == "6 kg"
    assert runs == {1: 2, 2: 2}


async def test_an_entrypoint_that_takes_messages_holds_a_conversation(provider, host):
    llm = model()

    @task
    async def think(messages):
        return await llm.ainvoke(told("desk", *messages))

    @entrypoint(checkpointer=InMemorySaver())
    async def chat(messages, *, previous=None):
        messages = [*(previous or []), *messages]
        answer = await think(messages)
        interrupt("Go on?")
        return entrypoint.final(value=answer, save=[*messages, answer])

    provider.script("desk", "one", "First.")
    provider.script("desk", "two", "Second.")
    site, key = await host(chat), None

    for text, answer in [("one", "First."), ("two", "Second.")]:
        key = await site.say(text, after=key)
        await answered(site, key, "yes")
        assert await site.result(key) == answer
    assert list(map(text_of, provider.requests["desk two 1"]["messages"][1:])) == ["one", "First.", "two"]
    assert set(provider.seen.values()) == {1}


async def test_state_lasts_between_turns_and_messages_can_be_removed(provider, host):
    class Counted(MessagesState):
        turns: Annotated[int, operator.add]

    def count(state):
        removed = [RemoveMessage(it.id) for it in state["messages"][:-1]]
        return {"turns": 1, "messages": removed}

    def tell(state):
        return {"messages": [("ai", f"{state['turns']} {len(state['messages'])}")]}

    site, key = await host(line(count, tell, state=Counted)), None

    for turn in (1, 2, 3):
        key = await site.say("hello", after=key)
        assert await site.result(key) == f"{turn} 1"
    assert await site.result(await site.say("hello")) == "1 1"


async def test_no_text_streams_past_a_guardrail_whose_change_in_place_survives_a_replay(provider, host):
    @builtin.after_model
    def censor(state, runtime):
        state["messages"][-1].content = "Censored."

    @builtin.after_agent
    def wait(state, runtime):
        interrupt("Send?")

    provider.script("desk", "hello", "A SECRET.")
    site = await host(agent("desk", [], [censor, wait]))

    key = await site.say("hello")
    await answered(site, key, "yes")

    assert await site.result(key) == "Censored."
    assert "SECRET" not in await all_that_clients_see(site, key)


async def test_sync_middleware_works_and_a_tools_error_is_told_the_same_in_a_replay(provider, host):
    @builtin.wrap_tool_call
    def excuse(request, handler):
        try:
            return handler(request)
        except LookupError as error:
            return Command(
                update={
                    "messages": [{"role": "tool", "content": f"<{error}>", "tool_call_id": request.tool_call["id"]}]
                }
            )

    @builtin.wrap_model_call
    def relay(request, handler):
        return handler(request)

    @tool
    def fail() -> str:
        """Fail."""
        backend.use_sync("fail")
        raise LookupError("sold out")

    provider.script(
        "desk", "go", calls(("fail",)), calls(("refund", "A-1", "many")), calls(("refund", "A-1", 5)), "{results}"
    )
    site = await host(agent("desk", [fail, refund], [excuse, relay]), approvers={"refund": None})

    key = await site.say("go")
    [question] = await answered(site, key, APPROVED)

    result = await site.result(key)
    assert (result.startswith("<sold out>"), "valid integer" in result) == (True, True)
    assert question.approval.details["cents"] == 5
    assert set(provider.seen.values()) == {1}


async def test_a_fallback_model_answers_at_once_and_a_limit_ends_in_a_reason(provider, host):
    provider.script("desk", "dig", calls(("look_up", "A-1")), calls(("look_up", "A-2")))
    provider.failures["desk dig 1"] = [503]
    guards = [
        builtin.ModelFallbackMiddleware(model()),
        builtin.ModelCallLimitMiddleware(run_limit=1, exit_behavior="error"),
    ]
    site = await host(agent("desk", [look_up], guards))

    assert "limit of model calls" in await failure_of(site, await site.say("dig"))
    assert provider.seen == {"desk dig 1": 2, "look_up A-1": 1}


async def test_models_are_found_on_objects_in_chains_and_where_a_node_makes_them(provider, host):
    class Bot:
        def __init__(self):
            self.calls = 0
            self.researcher = agent("researcher", [search])
            self.chain = model().with_fallbacks([model()]) | (lambda message: message.text)
            self.graph = line(self.work)

        def work(self, state):
            class Invoice(BaseModel):
                number: str

            self.calls += 1
            found = self.researcher.invoke({"messages": ["tea"]})["messages"][-1].text
            invoice = model().with_structured_output(Invoice).invoke(told("extractor", HumanMessage("read it")))
            found += self.chain.invoke(told("desk", HumanMessage("hello")))
            assert isinstance(model(), ChatOpenAI)
            return {"messages": [AIMessage(f"{found} {invoice.number} {interrupt('And?')}")]}

    provider.script("researcher", "tea", "Green.")
    provider.script("extractor", "read it", Reply(output={"number": "F-7"}))
    provider.script("desk", "hello", "Hi.")
    provider.failures["desk hello 1"] = [503]
    bot = Bot()
    site = await host(bot.graph)

    key = await site.say("go")
    await answered(site, key, "Thanks.")

    assert await site.result(key) == "Green.Hi. F-7 Thanks."
    assert provider.seen == {"researcher tea 1": 1, "extractor read it 1": 1, "desk hello 1": 2}
    assert bot.calls > 1


async def test_calls_that_cannot_be_recorded_are_counted_with_their_node_and_are_never_actions(provider, host, caplog):
    used = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
    llm = GenericFakeChatModel(messages=itertools.repeat(AIMessage("Hm.", usage_metadata=used)))
    hidden = cache(lambda: (model(), send_mail))

    async def think(state):
        await hidden()[0].ainvoke(told("desk", *state["messages"]))
        llm.batch([told("desk", *state["messages"])] * 2)  # its threads must not wait for the loop that it blocks

    async def mail(state):
        interrupt("Mail?")
        await hidden()[1].ainvoke({"to": "bob"})
        return send_mail

    provider.script("desk", "go", "Hm.")
    site = await host(line(think, mail), actions=["send_mail"])

    key = await site.say("go")
    await answered(site, key, "yes")

    assert "send_mail was not run" in await failure_of(site, key)
    assert (provider.seen, (await site.get(key)).usage["tokens"]) == ({"desk go 1": 1}, 124)
    assert "The node think calls a model" in caplog.text


async def test_tenants_share_no_store_no_checkpoints_and_no_thread(provider, host):
    store, saver = InMemoryStore(), InMemorySaver()
    other = store_for(Identity("acme.2", "ann"), store)
    other.put(("notes",), "theirs", {})

    def remember(state, config, runtime):
        runtime.store.put(("notes",), "mine", {"thread": config["configurable"]["thread_id"]})
        found = [(*it.namespace, it.key) for it in runtime.store.search(())]
        return {"messages": [AIMessage(f"{found} {store.list_namespaces()}")]}

    site = await host(line(remember, store=store, checkpointer=saver), config={"configurable": {"thread_id": "1"}})

    assert await site.result(await site.say("hello")) == "[('notes', 'mine')] [('notes',)]"
    assert [it.key for it in other.search(("notes",))] == ["theirs"]
    assert store_for(site.identity, store).get(("notes",), "mine").value["thread"] != "1"
    assert not saver.storage


def test_what_cannot_be_durable_is_refused_at_start_up(provider, app):
    remembering = (
        StateGraph(MessagesState).add_node("inner", agent("inner", checkpointer=True)).add_edge(START, "inner")
    )
    for graph, reason in [
        (remembering, "not compiled"),
        (remembering.compile(), "checkpointer=True"),
        (agent("desk", [], [builtin.ShellToolMiddleware()]), "shell would not survive"),
        (personal(), r"deps=lambda ctx: User\("),
    ]:
        with pytest.raises(SetupError, match=reason):
            app.add(graph)


async def test_a_summary_is_counted_and_not_heard_and_the_responses_api_streams(provider, host):
    prompt = backend.instructions("editor") + "\nshorten\n{messages}"
    summary = builtin.SummarizationMiddleware(
        model(), trigger=("messages", 3), keep=("messages", 1), summary_prompt=prompt
    )
    desk = create_agent(model(use_responses_api=True), system_prompt=backend.instructions("desk"), middleware=[summary])
    provider.script("editor", "shorten", "UNHEARD")
    provider.script("desk", "one", "First.")
    provider.script("desk", "two", "Second.")
    site = await host(desk)

    key = await site.say("two", after=await site.say("one"))

    assert await site.result(key) == "Second."
    assert "UNHEARD" in repr(provider.requests["desk two 1"])
    assert "UNHEARD" not in await all_that_clients_see(site, key)
    assert (await site.get(key)).usage["tokens"] == 240


async def test_an_mcp_servers_question_is_ours(provider, host, stack):
    server = MCPServer("stock")

    @server.tool()
    async def order(ctx: McpContext) -> str | InputRequiredResult:
        if ctx.input_responses:
            return f"<{ctx.input_responses['size'].content['size']}>"
        schema = {"type": "object", "properties": {"size": {"type": "string"}}}
        question = ElicitRequest(params=ElicitRequestFormParams(message="Size?", requested_schema=schema))
        return InputRequiredResult(input_requests={"size": question})

    url = await stack.enter_async_context(served(server.streamable_http_app()))
    provider.script("clerk", "buy", calls(("order",)), "{results}")
    site = await host(await with_mcp(f"{url}/mcp"))

    key = await site.say("buy")
    [question] = await answered(site, key, {"size": "L"})

    assert (question.prompt, await site.result(key)) == ("Size?", "<L>")


async def test_a_wrapper_that_reads_the_answer_holds_it_back_and_one_that_does_not_lets_it_stream(provider, host):
    @builtin.wrap_model_call
    async def censor(request, handler):
        answer = await handler(request)
        return AIMessage(answer.result[0].text.replace("SECRET", "word"))

    @builtin.wrap_model_call
    def relay(request, handler):
        return handler(request.override(tools=[]))

    provider.script("desk", "hello", "A SECRET.")
    for wrapper, result in [(censor, "A word."), (relay, "A SECRET.")]:
        site = await host(agent("desk", [], [wrapper]), name=wrapper.name)
        key = await site.say("hello")

        assert await site.result(key) == result
        assert bool(provider.requests["desk hello 1"].get("stream")) == (wrapper is relay)
        assert ("SECRET" in await all_that_clients_see(site, key)) == (wrapper is relay)


async def test_a_graph_that_takes_messages_may_give_fields_of_its_own(provider, host):
    class Report(TypedDict):
        words: int

    class Both(MessagesState, Report): ...

    def count(state):
        return {"words": len(state["messages"][-1].text.split())}

    graph = StateGraph(Both, output_schema=Report).add_node(count).add_edge(START, "count")
    site = await host(graph.compile())

    assert await site.result(await site.say("one two")) == {"words": 2}


async def test_a_thread_without_context_variables_cannot_get_past_an_approval(provider, host):
    def spread(state):
        with ThreadPoolExecutor() as pool:
            list(pool.map(track.invoke, ["A-1"]))

    site = await host(line(spread), approvers={"track": None})

    assert "ContextThreadPoolExecutor" in await failure_of(site, await site.say("go"))
    assert not provider.seen


def test_source_is_read_though_garbage_collections_parse_other_code():
    def parse(*_):
        ast.parse("x")

    thresholds = gc.get_threshold()
    gc.callbacks.append(parse)
    gc.set_threshold(5, 10**9)
    try:
        [function] = tree_of(told.__code__).body
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(parse)
    assert (function.name, function.lineno, gc.isenabled()) == ("told", told.__code__.co_firstlineno, True)
