"""One suite for all the frameworks, with their real model clients. `test_kills.py` has the rest of it."""

import asyncio
import base64
import inspect
import json
import os
from contextlib import asynccontextmanager
from dataclasses import replace
from decimal import Decimal

import pytest
from mcp.server import MCPServer

from durabridge import Budget, Context, Done, FilePart, SetupError, State
from durabridge.contract import Answer, Query
from durabridge_adapters.agents import RETRY, run_agent
from tests.adapters import backend
from tests.adapters.conftest import MARIA
from tests.adapters.provider import Reply, calls, text_of
from tests.adapters.turns import APPROVED, all_that_clients_see, failure_of, question_in
from tests.clients import a2a_client, mcp_client, reply_of, send
from tests.support import eventually, served


async def test_it_is_an_a2a_agent_and_an_mcp_tool_whose_card_keeps_the_instructions_private(
    agents, provider, host, http
):
    provider.script("desk", "hello", "Good day.")
    site = await host(agents.desk())

    async with a2a_client(site.url) as client:
        assert reply_of(await send(client, "hello")) == "Good day."
    async with mcp_client(site.url) as client:
        tools = (await client.list_tools()).tools
        assert (await client.call_tool("desk", {"message": "hello"})).content[0].text == "Good day."

    card = (await http.get(f"{site.url}/.well-known/agent-card.json")).text
    assert "desk" in card
    assert "PRIVATE" not in card + repr(tools)


async def test_tokens_stream_before_the_model_has_finished(agents, provider, host):
    provider.script("desk", "hello", "Good day to you.")
    midway = provider.hold("desk hello 1 midway")
    site = await host(agents.desk())

    key = await site.say("hello")
    await site.streamed(key, "Good ")
    midway.open()

    assert await site.result(key) == "Good day to you."


async def test_tools_run_in_parallel_and_show_as_progress_without_their_arguments(agents, provider, host):
    provider.script("desk", "where", calls(("look_up", "SECRET-1"), ("look_up", "SECRET-2")), "Found.")
    gates = [provider.hold("look_up SECRET-1"), provider.hold("look_up SECRET-2")]
    site = await host(agents.desk())

    key = await site.say("where")
    await eventually(lambda: all(gate.reached.is_set() for gate in gates))
    await site.until(key, lambda status: "look_up" in status.text)
    provider.release_all()

    assert await site.result(key) == "Found."
    assert "SECRET" not in await all_that_clients_see(site, key)


async def test_parallel_sub_agents_keep_their_answers_in_a_replay_and_only_the_top_agent_is_heard(
    agents, provider, host
):
    research = calls(("research", "tea"), ("research", "coffee"))
    provider.script("desk", "compare", research, calls(("refund", "A-1", 5)), calls(("track", "A-1")), "{results}")
    for topic in ("tea", "coffee"):
        provider.script("researcher", topic, calls(("search", topic), text="UNHEARD"), "<about {results}>")
    first = provider.hold("researcher tea 1")
    site = await host(agents.desk())

    key = await site.say("compare")
    await eventually(lambda: provider.seen["researcher coffee 2"])
    first.open()
    await site.answer(key, (await question_in(site, key)).id, APPROVED)

    assert await site.result(key) == "<about <search tea>> <about <search coffee>> <refund A-1 5> <track A-1>"
    assert set(provider.seen.values()) == {1}
    shown = await all_that_clients_see(site, key)
    assert "UNHEARD" not in shown
    assert "PRIVATE" not in shown
    assert (await site.get(key)).usage["tokens"] == 8 * 120


async def test_the_frameworks_approval_is_ours_with_the_tools_name_and_arguments(agents, provider, host):
    provider.script("desk", "broken", calls(("refund", "A-1", 4000), ("look_up", "A-1")), "{results}")
    site = await host(agents.desk())

    key = await site.say("broken")
    question = await question_in(site, key)
    assert (question.approval.tool, question.approval.details) == ("refund", {"order": "A-1", "cents": 4000})
    assert not provider.seen["refund A-1 4000"]
    await site.answer(key, question.id, APPROVED)

    assert await site.result(key) == "<refund A-1 4000> <look_up A-1>"
    assert set(provider.seen.values()) == {1}
    [kept] = await site.supervisor.approvals(key)
    assert (kept.question.approval, kept.outcome.state) == (question.approval, "approved")


async def test_two_approvals_are_open_at_once_and_a_denial_reaches_the_model_with_its_reason(agents, provider, host):
    provider.script("desk", "broken", calls(("refund", "A-1", 1), ("refund", "A-2", 2)), "{results}")
    site = await host(agents.desk())

    key = await site.say("broken")
    for question in (await site.until(key, lambda status: len(status.questions) == 2)).status.questions:
        is_first = question.approval.details["order"] == "A-1"
        await site.answer(key, question.id, {"approved": False, "reason": "too old"} if is_first else APPROVED)

    result = await site.result(key)
    assert "too old" in result
    assert result.endswith("<refund A-2 2>")
    assert (provider.seen["refund A-1 1"], provider.seen["refund A-2 2"]) == (0, 1)


@pytest.mark.parametrize("call", [("send_mail", "bob"), ("refund", "A-1", 5)], ids=["plain", "needs approval"])
async def test_a_tool_can_be_given_approvers(agents, provider, host, call):
    provider.script("desk", "do it", calls(call), "{results}")
    site = await host(agents.desk(), approvers={call[0]: ["maria"]})

    key = await site.say("do it")
    [waiting] = await eventually(lambda: inbox_of(site, MARIA))
    assert sum(provider.seen.values()) == 1
    await site.gateway.answer(MARIA, key, {waiting.question.id: Answer(APPROVED)})

    assert await site.result(key) == f"<{' '.join(map(str, call))}>"


async def inbox_of(site, identity):
    return (await site.gateway.inbox(identity, Query())).items


async def test_a_sub_agents_tool_can_be_given_approvers(agents, provider, host):
    provider.script("desk", "study", calls(("research", "tea")), "{results}")
    provider.script("researcher", "tea", calls(("search", "tea")), "{results}")
    site = await host(agents.desk(), approvers={"search": None})

    key = await site.say("study")
    [question] = (await site.reaches(key, State.INPUT_REQUIRED)).status.questions
    assert not provider.seen["search tea"]
    await site.answer(key, question.id, APPROVED)

    assert await site.result(key) == "<search tea>"
    assert set(provider.seen.values()) == {1}


@pytest.mark.parametrize("call", [("send_mail", "bob"), ("refund", "A-1", 5)], ids=["named", "needs approval"])
async def test_an_action_that_fails_blocks_the_task_until_an_operator_settles_it(agents, provider, host, call):
    label = " ".join(map(str, call))
    provider.script("desk", "do it", calls(call), "{results}")
    provider.failures[label] = [500]
    site = await host(agents.desk(), actions=["send_mail"])

    key = await site.say("do it")
    if call[0] == "refund":
        await site.answer(key, (await question_in(site, key)).id, APPROVED)
    await site.reaches(key, State.BLOCKED)
    [action] = [name for name in await site.store.records(key, "actions") if f"tool {call[0]}" in name]
    await site.app.resolve(key, action, Done("<by hand>"), by="olga")

    assert await site.result(key) == "<by hand>"
    assert provider.seen[label] == 1


async def test_a_tools_error_that_ends_the_turn_names_the_tool_to_the_client_and_the_cause_to_the_operator(
    agents, framework, provider, host, caplog
):
    provider.script("desk", "where", calls(("look_up", "A-1")), "{results}")
    provider.failures["look_up A-1"] = [500]
    desk = agents.desk()
    if framework == "openai_agents":  # which would tell the model
        desk.tools = [agents.function_tool(agents.look_up.__wrapped__, failure_error_function=None)]
    site = await host(desk)

    key = await site.say("where")

    assert await failure_of(site, key) == "The agent's tool 'look_up' failed."
    assert "HTTPStatusError" in await site.supervisor.problem(key)
    await eventually(lambda: f"tasks show {key}" in caplog.text)
    assert "Server error" not in await all_that_clients_see(site, key)


async def test_a_misspelt_tool_is_refused_at_start_up(agents, app):
    with pytest.raises(SetupError, match="Did you mean 'send_mail'"):
        app.add(agents.desk(), actions=["send_mails"])


async def test_a_cancel_stops_the_model_call_and_the_next_turn_knows_what_had_been_done(agents, provider, host):
    provider.script("desk", "mail bob", calls(("send_mail", "bob")), "Sent it.")
    provider.script("desk", "well?", "It was sent.")
    midway = provider.hold("desk mail bob 2 midway")
    site = await host(agents.desk(), actions=["send_mail"])

    key = await site.say("mail bob")
    await eventually(midway.reached.is_set)
    await site.cancel(key)
    await site.reaches(key, State.CANCELED)

    assert await site.result(await site.say("well?", after=key)) == "It was sent."
    told = "".join(map(text_of, provider.requests["desk well? 1"]["messages"]))
    assert "mail bob" in told
    assert "send_mail with" in told


async def test_a_cancel_during_an_approval_runs_no_tool(agents, provider, host):
    provider.script("desk", "broken", calls(("refund", "A-1", 5)), "Done.")
    site = await host(agents.desk())

    key = await site.say("broken")
    await question_in(site, key)
    await site.cancel(key)

    await site.reaches(key, State.CANCELED)
    assert provider.seen == {"desk broken 1": 1}


async def test_a_429_is_tried_again_after_the_pause_that_the_provider_asked_for(agents, provider, host, clock):
    provider.script("desk", "where", calls(("look_up", "A-1")), "{results}")
    provider.failures["desk where 2"] = [429]
    site = await host(agents.desk())

    key = await site.say("where")
    await eventually(lambda: provider.seen["desk where 2"])
    await site.parked(key)
    assert (await site.store.get(key)).due_at - clock.time == pytest.approx(30, abs=1)
    clock.advance(31)

    assert await site.result(key) == "<look_up A-1>"
    assert provider.seen == {"desk where 1": 1, "look_up A-1": 1, "desk where 2": 2}


@pytest.mark.parametrize(("status", "tries", "reason"), [(503, 2, "is unavailable"), (401, 1, "credentials")])
async def test_a_provider_that_stays_down_or_refuses_ends_in_a_reason(
    agents, provider, host, clock, status, tries, reason
):
    provider.script("desk", "hello", "Good day.")
    provider.failures["desk hello 1"] = [status] * 9
    site = await host(agents.desk(), model_retry=replace(RETRY, attempts=2))

    key = await site.say("hello")
    await eventually(lambda: provider.seen)
    for _ in range(tries - 1):
        await site.parked(key)
        clock.advance(31)

    assert reason in await failure_of(site, key)
    assert provider.seen == {"desk hello 1": tries}
    assert "PRIVATE" not in await all_that_clients_see(site, key)


async def test_usage_has_its_cost_and_a_spent_budget_ends_the_turn(agents, provider, host):
    provider.script("desk", "dig", *(calls(("look_up", f"A-{n}")) for n in range(9)))
    site = await host(agents.desk(), budget=Budget(tokens=200))

    key = await site.say("dig")

    assert "budget" in await failure_of(site, key)
    assert not provider.seen["desk dig 3"]
    usage = (await site.get(key)).usage
    assert (usage["tokens"], usage["input_tokens"], usage["output_tokens"]) == (240, 200, 40)
    assert usage["usd"] == (200 * Decimal("0.15") + 40 * Decimal("0.6")) / 1_000_000


async def test_structured_output_is_the_typed_result(agents, provider, host):
    provider.script("extractor", "read it", Reply(output={"number": "F-7", "cents": 4000}))
    site = await host(agents.extractor())

    key = await site.say("read it")

    assert await site.result(key) == {"number": "F-7", "cents": 4000}
    assert site.gateway.spec(None).output_schema["properties"].keys() == backend.Invoice.model_fields.keys()
    assert "TextPart(text='{" not in await all_that_clients_see(site, key)


async def test_files_and_images_go_in_and_are_remembered_though_larger_than_a_result(agents, provider, host):
    provider.script("desk", "look", "A cat.")
    provider.script("desk", "again", "Still a cat.")
    image, pdf = b"\x89PNG\r\n\x1a\n" + os.urandom(30_000), b"%PDF-1.4 " + os.urandom(300)
    files = [("cat.png", "image/png", image), ("a.pdf", "application/pdf", pdf), ("a.csv", "text/csv", b"cats,3")]
    site = await host(agents.desk(), {"max_result_bytes": 20_000})

    key = await site.say("look", *(FilePart.of(*it) for it in files))
    assert await site.result(key) == "A cat."
    assert await site.result(await site.say("again", after=key)) == "Still a cat."

    for label in ("desk look 1", "desk again 1"):
        sent = json.dumps(provider.requests[label]["messages"])
        assert f"data:image/png;base64,{base64.b64encode(image).decode()}" in sent
        assert base64.b64encode(pdf).decode() in sent
        assert "cats,3" in sent


async def test_a_conversation_remembers_tool_results_privately_and_overlapping_turns_run_in_order(
    agents, provider, host
):
    provider.script("desk", "one", calls(("look_up", "SECRET")), "First.")
    provider.script("desk", "two", "Second.")
    provider.script("desk", "elsewhere", "Third.")
    slow = provider.hold("look_up SECRET")
    site = await host(agents.desk())

    first = await site.say("one")
    second = await site.say("two", after=first)
    assert await site.result(await site.say("elsewhere")) == "Third."
    assert not provider.seen["desk two 1"]
    slow.open()

    assert await site.result(second) == "Second."
    told = [text_of(it) for it in provider.requests["desk two 1"]["messages"] if text_of(it)]
    assert (len(told), told[1], told[3:]) == (5, "one", ["First.", "two"])
    assert "<look_up SECRET>" in told[2]
    assert "one" not in [text_of(it) for it in provider.requests["desk elsewhere 1"]["messages"]]
    assert "SECRET" not in await all_that_clients_see(site, first) + await all_that_clients_see(site, second)


async def test_over_mcp_a_result_carries_the_conversation_for_the_next_call(agents, provider, host):
    provider.script("desk", "one", "First.")
    provider.script("desk", "two", "Second.")
    site = await host(agents.desk())

    async with mcp_client(site.url) as client:
        result = await client.call_tool("desk", {"message": "one"})
        [task] = (await site.gateway.list(site.identity, Query())).items
        assert task.conversation_id in result.content[-1].text
        await client.call_tool("desk", {"message": "two", "conversation_id": task.conversation_id})

    assert "First." in map(text_of, provider.requests["desk two 1"]["messages"])


async def test_a_turn_stores_no_more_for_coming_late_in_a_conversation(agents, provider, host):
    provider.script("desk", "more", calls(("look_up", "A-1")), "Some more.")
    site = await host(agents.desk())

    key, sizes = None, []
    for _ in range(6):
        key = await site.say("more", after=key)
        await site.result(key)
        sizes.append(sum(map(len, (await site.store.records(key, "calls")).values())))

    assert sizes[-1] < sizes[1] * 1.05
    assert len(provider.requests["desk more 2"]["messages"]) == 6 * 4


async def test_dependencies_come_from_ctx_and_what_tools_put_in_them_survives_a_replay(agents, provider, host):
    @asynccontextmanager
    async def lifespan():
        yield {"ann": "Ann Smith"}

    provider.script("assistant", "me", calls(("who_am_i",)), calls(("note", "<milk>")), calls(("notes",)), "{results}")
    options = agents.personal_options(lambda ctx: f"<{ctx.state[ctx.identity.actor_id]}>")
    site = await host(agents.personal(), {"lifespan": lifespan}, approvers={"notes": None}, **options)

    key = await site.say("me")
    await site.answer(key, (await question_in(site, key)).id, APPROVED)

    result = await site.result(key)
    assert result.startswith("<Ann Smith>")
    assert result.endswith("<milk>")


async def test_after_a_handoff_the_other_agent_answers_and_its_approvals_come_up(agents, provider, host):
    provider.script("triage", "broken", calls(("transfer", "billing")))
    provider.script("billing", "broken", calls(("refund", "A-1", 5)), "Billing did {results}")
    site = await host(agents.triage())

    key = await site.say("broken")
    await site.answer(key, (await question_in(site, key)).id, APPROVED)

    assert await site.result(key) == "Billing did <refund A-1 5>"
    assert set(provider.seen.values()) == {1}


async def test_the_tools_of_an_mcp_server_are_recorded_and_can_be_given_approvers(agents, provider, host, stack):
    server = MCPServer("stock")

    @server.tool()
    async def count(item: str) -> str:
        return await backend.use("count", item)

    @server.tool()
    async def order(item: str) -> str:
        return await backend.use("order", item)

    url = await stack.enter_async_context(served(server.streamable_http_app()))
    provider.script("clerk", "restock", calls(("count", "tea")), calls(("order", "tea")), "{results}")
    agent = agents.with_mcp(f"{url}/mcp")
    site = await host(await agent if inspect.isawaitable(agent) else agent, approvers={"order": None})

    key = await site.say("restock")
    await site.answer(key, (await question_in(site, key)).id, APPROVED)

    result = await site.result(key)
    assert result.index("<count tea>") < result.index("<order tea>")
    assert set(provider.seen.values()) == {1}


async def test_the_agent_still_runs_outside_while_it_is_served(agents, provider, host):
    provider.script("desk", "study", calls(("research", "tea"), ("send_mail", "bob")), "{results}")
    provider.script("researcher", "tea", calls(("search", "tea")), "{results}")
    agent = agents.desk()
    site = await host(agent, approvers={"send_mail": None})
    await question_in(site, await site.say("study"))

    assert await agents.run_outside(agent, "study") == "<search tea> <send_mail bob>"


async def test_agents_run_side_by_side_inside_a_task_of_ones_own(agents, provider, app, launch):
    for topic in ("tea", "coffee"):
        provider.script("desk", topic, calls(("look_up", topic)), "{results}")
    provider.script("extractor", "read it", Reply(output={"number": "F-7", "cents": 4000}))
    desk, extractor = agents.desk(), agents.extractor()

    @app.task
    async def report(ctx: Context) -> str:
        found = await asyncio.gather(run_agent(desk, "tea"), run_agent(desk, "coffee"))
        invoice = await run_agent(extractor, "read it")
        assert isinstance(invoice, backend.Invoice)
        return f"{await ctx.ask('title', 'Title?')} {' '.join(found)} {invoice.cents}"

    ann = await launch(app)
    key = await ann.start()
    await ann.answer_later(key, "title", "Drinks")

    assert await ann.result(key) == "Drinks <look_up tea> <look_up coffee> 4000"
    assert set(provider.seen.values()) == {1}
