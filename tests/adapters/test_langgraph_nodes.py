"""What the code in LangGraph's nodes does with its answers, its state and its retries."""

import operator
from dataclasses import dataclass, field
from typing import Annotated

import pytest
from langchain.agents import AgentState
from langchain.messages import AIMessage
from langchain.tools import ToolRuntime, tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import RetryPolicy, interrupt

from tests.adapters.agents.langgraph import agent, line, model, send_mail, told, track
from tests.adapters.provider import calls
from tests.adapters.turns import APPROVED, all_that_clients_see, answered, failure_of


def said(*words):
    return {"messages": [AIMessage(" ".join(map(str, words)))]}


async def test_an_interrupt_asks_for_what_its_code_does_with_the_answer(host):
    def ask(state):
        decision = interrupt("Pay?")
        paid = "paid" if decision else "kept"
        if not interrupt("Mail?"):
            paid += " quietly"
        form = interrupt("Which?")
        return said(paid, form.get("action"), interrupt("Sure?") == "no", interrupt("Why?"))

    site = await host(line(ask))

    key = await site.say("go")
    asked = await answered(site, key, False, False, {"action": "wait"}, "no", "No, thanks")

    assert [it.schema.get("type") for it in asked] == ["boolean", "boolean", "object", None, None]
    assert await site.result(key) == "kept quietly wait True No, thanks"


async def test_text_that_begins_with_no_is_asked_for_again_if_a_condition_would_take_it_for_a_yes(host):
    def ask(state):
        answer = interrupt("Pay?")
        return said("paid" if answer else "kept", answer)

    site = await host(line(ask))

    for last, result in [("no", "kept no"), ("Now, please", "paid Now, please")]:
        key = await site.say("go")
        await answered(site, key, "No, too dear", last)
        assert await site.result(key) == result


@pytest.mark.parametrize("no", ["No.", {"approved": False}])
async def test_a_no_that_is_kept_in_the_state_is_false_in_a_replay_and_in_the_next_turn(host, no):
    class Order(MessagesState):
        approved: bool

    def ask(state):
        return {} if "approved" in state else {"approved": interrupt("Pay?")}

    def pay(state):
        interrupt("Go on?")
        return said("paid" if state["approved"] else "kept")

    site = await host(line(ask, pay, state=Order))

    first = await site.say("go")
    await answered(site, first, no, "yes")
    assert await site.result(first) == "kept"
    second = await site.say("again", after=first)
    await answered(site, second, "yes")
    assert await site.result(second) == "kept"


@dataclass
class Cart:
    items: list[str] = field(default_factory=list)
    total: int = 0


async def test_changes_in_place_are_made_once_and_survive_a_replay(host):
    class Shop(MessagesState):
        cart: Cart
        log: Annotated[list[str], operator.add]

    def begin(state):
        state["messages"].append(AIMessage("Welcome."))
        state["cart"] = Cart()
        return state

    def tea(state):
        state["cart"].items.append("tea")
        state["cart"].total += 3
        interrupt("Tea?")

    def jam(state):
        state["cart"].items.append("jam")
        state["log"] = ["dropped"]

    def pay(state):
        interrupt("Pay?")
        return said(len(state["messages"]), *sorted(state["cart"].items), state["cart"].total, state["log"])

    graph = StateGraph(Shop).add_node(begin).add_node(tea).add_node(jam).add_node(pay).add_edge(START, "begin")
    site = await host(graph.add_edge("begin", "tea").add_edge("begin", "jam").add_edge(["tea", "jam"], "pay").compile())

    key = await site.say("go")
    await answered(site, key, "yes", "yes")

    assert await site.result(key) == "2 jam tea 3 []"


async def test_what_a_tool_changes_in_place_survives_a_replay(provider, host):
    class Notes(AgentState):
        notes: Annotated[list[str], operator.add]

    @tool
    def note(text: str, runtime: ToolRuntime) -> str:
        """Take a note."""
        runtime.state["notes"].append(text)
        return ""

    @tool
    def notes(runtime: ToolRuntime) -> str:
        """Read the notes."""
        return " ".join(sorted(runtime.state["notes"]))

    provider.script("desk", "go", calls(("note", "a"), ("note", "b")), calls(("notes",)), "{results}")
    site = await host(agent("desk", [note, notes], state_schema=Notes), approvers={"notes": None})

    key = await site.say("go")
    await answered(site, key, APPROVED)

    assert (await site.result(key)).strip() == "a b"


@pytest.mark.parametrize("is_action", [True, False])
async def test_a_retry_policy_repeats_no_action_and_the_next_turn_is_told_of_it(provider, host, is_action):
    errors = [ConnectionError()]

    async def mail(state):
        if len(state["messages"][-1].text) > len("go"):
            return said(state["messages"][-1].text)
        await send_mail.ainvoke({"to": "bob"})
        if errors:
            raise errors.pop()
        return said("Sent.")

    def may_retry(error):
        return isinstance(error, ConnectionError)

    retry = RetryPolicy(initial_interval=0, jitter=False, retry_on=may_retry)
    graph = StateGraph(MessagesState).add_node(mail, retry_policy=retry).add_edge(START, "mail")
    site = await host(graph.compile(), actions=["send_mail"] * is_action)

    key = await site.say("go")

    if is_action:
        assert "would repeat an action" in await failure_of(site, key)
        assert 'send_mail with {"to": "bob"}' in await site.result(await site.say("again", after=key))
    else:
        assert await site.result(key) == "Sent."
    assert provider.seen == {"send_mail bob": 1 if is_action else 2}


async def test_a_failed_node_is_known_to_have_acted_in_a_replay(provider, host):
    async def mail(state):
        await send_mail.ainvoke({"to": "bob"})
        raise ConnectionError

    inner = line(mail)

    async def twice(state):
        with pytest.raises(ConnectionError):
            await inner.ainvoke(state)
        interrupt("Again?")
        await inner.ainvoke(state)

    site = await host(line(twice), actions=["send_mail"])

    key = await site.say("go")
    await answered(site, key, "yes")

    assert "would repeat an action" in await failure_of(site, key)
    assert provider.seen == {"send_mail bob": 1}


async def test_interrupt_after_is_an_approval_to_go_on(provider, host):
    def first(state):
        return said(track.invoke("A-1"))

    def second(state):
        return said(track.invoke("A-2"))

    site = await host(line(first, second, interrupt_after=["first"]))

    denied = await site.say("go")
    [question] = await answered(site, denied, {"approved": False})
    assert "stopped at first" in await failure_of(site, denied)
    assert (question.prompt, provider.seen) == ("Go on after first?", {"track A-1": 1})

    approved = await site.say("go")
    await answered(site, approved, APPROVED)
    assert await site.result(approved) == "<track A-2>"
    assert provider.seen == {"track A-1": 2, "track A-2": 1}


@pytest.mark.parametrize(
    ("stream", "tags", "is_heard"), [(True, [], True), (False, [], False), (True, ["nostream"], False)]
)
async def test_metadata_and_the_nostream_tag_say_what_streams(provider, host, stream, tags, is_heard):
    llm = model().with_config(tags=tags)

    async def draft(state):
        await llm.ainvoke(told("desk", *state["messages"]))
        return said("Done.")

    graph = StateGraph(MessagesState).add_node(draft, metadata={"stream": stream}).add_edge(START, "draft")
    if stream:  # with a node after it, it would not be heard by default
        graph.add_node("after", lambda state: None).add_edge("draft", "after")
    else:
        graph.set_finish_point("draft")
    provider.script("desk", "go", "DRAFT")
    site = await host(graph.compile())

    key = await site.say("go")

    assert await site.result(key) == "Done."
    assert ("DRAFT" in await all_that_clients_see(site, key)) == is_heard
