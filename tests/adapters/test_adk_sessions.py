"""Google ADK's callbacks, state, artifacts and memory."""

import datetime
import json
import threading
import time

import pytest
from google.adk.apps import App
from google.adk.apps.app import EventsCompactionConfig
from google.adk.models import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner
from google.adk.tools import (
    ToolContext,
    load_memory,
)
from google.genai import types
from pydantic import BaseModel

from durabridge import Identity
from tests.adapters import backend
from tests.adapters.agents.adk import REFUND, agent, look_up, run_outside, send_mail
from tests.adapters.gemini import GeminiApi, gemini_agent
from tests.adapters.provider import calls, told
from tests.adapters.turns import PAY, all_that_clients_see, answer, failure_of


async def test_callbacks_and_plugins_still_run_and_a_guardrail_keeps_text_out_of_the_reply(provider, host):
    class NoMail(BasePlugin):
        async def before_tool_callback(self, *, tool, tool_args, tool_context):
            return {"result": "<no mail>"} if tool.name == "send_mail" else None

    def stamp(tool, args, tool_context):
        args["stamp"] = time.time_ns()

    def recover(tool, args, tool_context, error):
        return {"result": f"<{error.response.status_code}>"}

    def redact(callback_context, llm_response):
        if text := llm_response.content.parts[0].text:
            return LlmResponse(content=types.ModelContent(text.replace("SECRET", "***")))
        return None

    provider.script("desk", "go", calls(("send_mail", "bob"), ("look_up", "A-1")), PAY, "SECRET {results}")
    provider.failures["look_up A-1"] = [502]
    callbacks = {"before_tool_callback": stamp, "on_tool_error_callback": recover, "after_model_callback": redact}
    desk = agent("desk", tools=[send_mail, look_up, REFUND], **callbacks)
    site = await host(App(name="shop", root_agent=desk, plugins=[NoMail("no_mail")]))

    key = await site.say("go")
    await answer(site, key)

    assert await site.result(key) == "*** <no mail> <502> <refund A-1 5>"
    assert set(provider.seen.values()) == {1}
    assert "SECRET" not in await all_that_clients_see(site, key)


async def test_a_callback_runs_once_unless_what_follows_needs_its_changes_in_place(provider, host):
    async def open_ticket(callback_context):
        callback_context.state["ticket"] = await backend.use("ticket")

    async def screen(callback_context, llm_request):
        await backend.use("screen", len(llm_request.contents))

    def add_rule(context, request):
        request.append_instructions([f"Mention {context.state['ticket']}."])

    def connect(tool, args, tool_context):
        tool_context.state["temp:lock"] = threading.Lock()

    async def locked(tool_context: ToolContext):
        with tool_context.state["temp:lock"]:
            return "<locked>"

    async def audit(tool, args, tool_context, tool_response):
        return {"result": await backend.use("audit", tool.name)}

    async def close_ticket(callback_context):
        await backend.use("close")

    provider.script("desk", "go", calls(("locked",)), PAY, "{results}")
    before = {"before_agent_callback": open_ticket, "before_model_callback": [screen, add_rule]}
    after = {"after_tool_callback": audit, "after_agent_callback": close_ticket}
    site = await host(agent("desk", tools=[locked, REFUND], before_tool_callback=connect, **before, **after))

    key = await site.say("go")
    await answer(site, key)

    assert await site.result(key) == "<audit locked> <audit refund>"
    assert "Mention <ticket>." in told(provider, "desk go 3")
    assert {"ticket", "screen 1", "close"} < provider.seen.keys()
    assert set(provider.seen.values()) == {1}


async def test_state_and_artifacts_survive_a_replay_and_reach_the_next_turn(provider, host):
    threads = []

    def plan(tool_context: ToolContext):
        threads.append(threading.current_thread())
        tool_context.state["temp:day"] = datetime.date(2030, 1, 2)
        tool_context.state["stops"].append("Rome")
        return {"when": datetime.date(2030, 1, 2), "map": types.Part.from_bytes(data=b"\xff", mime_type="image/png")}

    async def draw(tool_context: ToolContext):
        return await tool_context.save_artifact("map", types.Part.from_bytes(data=b"\xffmap", mime_type="image/png"))

    async def show(tool_context: ToolContext):
        state, file = tool_context.state, await tool_context.load_artifact("map")
        day = state.get("temp:day")
        return f"<{day and day.year} {' '.join(state['stops'])} {file.inline_data.data[1:].decode()}>"

    provider.script("desk", "one", calls(("plan",), ("draw",)), calls(("show",)), "{results}")
    provider.script("desk", "two", calls(("show",)), "{results}")
    deps = {"stops": ["Oslo"]}
    site = await host(agent("desk", tools=[plan, draw, show]), deps=deps, approvers={"show": None})

    first = await site.say("one")
    await answer(site, first)
    assert (await site.result(first)).endswith("<2030 Oslo Rome map>")
    second = await site.say("two", after=first)
    await answer(site, second)

    assert await site.result(second) == "<None Oslo Rome map>"
    assert deps == {"stops": ["Oslo"]}
    assert len(threads) == 1
    assert threads != [threading.current_thread()]


def visit(tool_context: ToolContext):
    for key in ("user:visits", "app:visits"):
        tool_context.state[key] = tool_context.state.get(key, 0) + 1
    return f"<{tool_context.state['user:visits']} {tool_context.state['app:visits']}>"


@pytest.mark.install
async def test_a_runner_keeps_user_and_app_state_and_memories_within_a_tenant(provider, host):
    async def remember(callback_context):
        await callback_context.add_session_to_memory()

    provider.script("desk", "hello", calls(("visit",)), "{results}")
    provider.script("desk", "recall", calls(("load_memory", "hello")), "{results}")
    site = await host(InMemoryRunner(agent("desk", tools=[visit, load_memory], after_agent_callback=remember)))

    async def reply(tenant, actor, text):
        site.identity = Identity(tenant, actor)
        return await site.result(await site.say(text))

    callers = [("acme", "ann"), ("acme", "ann"), ("acme", "bob"), ("other", "ann")]
    assert [await reply(*it, "hello") for it in callers] == ["<1 1>", "<2 2>", "<1 3>", "<1 1>"]
    assert await reply("acme", "ann", "recall") != await reply("third", "ann", "recall")
    assert "hello" not in provider.requests["desk recall 2"]["messages"][-1]["content"]


async def test_state_that_must_outlive_the_conversation_is_not_dropped_without_a_word(provider, host):
    provider.script("desk", "hello", calls(("visit",)), "{results}")
    site = await host(agent("desk", tools=[visit]))

    assert "serve a Runner" in await failure_of(site, await site.say("hello"))


@pytest.mark.install
async def test_compaction_is_recorded_and_counted_and_leaves_the_app_unchanged(host, stack, provider):
    api = GeminiApi([{"text": "First."}], [{"text": "A summary."}], [{"text": "Second."}], [{"text": "Another."}])
    compaction = EventsCompactionConfig(compaction_interval=1, overlap_size=0)
    app = App(name="shop", root_agent=await gemini_agent(stack, api), events_compaction_config=compaction)
    site = await host(app)

    first = await site.say("one")
    assert await site.result(await site.say("two", after=first)) == "Second."

    assert "A summary." in json.dumps(api.requests[2])
    assert "First." not in json.dumps(api.requests[2])
    assert (await site.get(first)).usage["tokens"] == 300
    assert compaction.summarizer is None


class Cart(BaseModel):
    items: list[str] = []


async def test_an_object_that_parallel_tools_change_in_place_survives_a_replay_and_is_not_shared(provider, host):
    async def add(item: str, tool_context: ToolContext):
        await backend.use("add", item)
        tool_context.state["cart"].items.append(item)
        tool_context.state["list"].append(item)
        return ""

    def show(tool_context: ToolContext):
        return " ".join(tool_context.state["cart"].items + tool_context.state["list"])

    provider.script("desk", "go", calls(("add", "tea"), ("add", "jam")), calls(("show",)), "{results}")
    tea, deps = provider.hold("add tea"), {"cart": Cart(), "list": []}
    site = await host(
        agent("desk", tools=[add, show], after_tool_callback=lambda **_: tea.open()),
        deps=deps,
        approvers={"show": None},
    )

    key = await site.say("go")
    await answer(site, key)

    assert "jam tea jam tea" in await site.result(key)
    assert deps == {"cart": Cart(), "list": []}


async def test_a_runner_that_a_tool_starts_is_counted_and_runs_no_action(provider, host):
    helper = agent("helper", tools=[send_mail])

    async def delegate(text: str):
        return await run_outside(helper, text)

    for text, reply in [("greet", "Hello."), ("mail", calls(("send_mail", "bob")))]:
        provider.script("desk", text, calls(("delegate", text)), "{results}")
        provider.script("helper", text, reply)
    site = await host(agent("desk", tools=[delegate, send_mail]), actions=["send_mail"])

    key = await site.say("greet")
    assert "Hello." in await site.result(key)
    assert (await site.get(key)).usage["tokens"] == 360
    assert "send_mail was not run" in await failure_of(site, await site.say("mail"))
    assert "send_mail bob" not in provider.seen


async def test_a_providers_error_text_stays_out_of_the_log(provider, host, caplog):
    provider.script("desk", "go", "Hello.")
    provider.failures["desk go 1"] = [400]
    site = await host(agent("desk"))

    assert "HTTP 400" in await failure_of(site, await site.say("go"))
    assert "Traceback" not in caplog.text
