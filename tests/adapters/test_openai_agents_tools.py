"""The OpenAI Agents SDK's many kinds of tool, and its ways to approve and guard them."""

import asyncio
import json

import pytest
from agents import (
    Agent,
    ApplyPatchTool,
    ComputerTool,
    CustomTool,
    HostedMCPTool,
    ShellTool,
    ToolGuardrailFunctionOutput,
    ToolOutputImage,
    WebSearchTool,
    function_tool,
    tool_input_guardrail,
    tool_output_guardrail,
)
from agents.mcp import MCPServerStreamableHttp
from mcp.server import MCPServer

from durabridge import Done, SetupError, State
from tests.adapters import backend
from tests.adapters.agents.openai_agents import agent, look_up, refund, responses_model
from tests.adapters.provider import calls
from tests.adapters.turns import APPROVED, PAY, approved_result, question_in
from tests.support import served

DENIED = {"approved": False, "reason": "too risky"}


async def test_a_function_decides_on_approval_once_and_cannot_be_passed_by_a_number_in_quotes(provider, host):
    asked = []

    async def is_large(context, arguments, call_id):
        asked.append(arguments["cents"])
        return arguments["cents"] == 900

    @function_tool(needs_approval=is_large)
    async def pay(cents: int) -> str:
        return await backend.use("pay", cents)

    provider.script("desk", "large", calls(("pay", 1)), calls(("pay", 900)), "{results}")
    provider.script("desk", "quoted", calls(("pay", "900")), "{results}")
    site = await host(agent("desk", tools=[pay]))

    assert await approved_result(site, "large") == "<pay 1> <pay 900>"
    assert asked == [1, 900]
    assert (await question_in(site, await site.say("quoted"))).approval.details == {"cents": "900"}


async def test_a_tools_error_is_handled_its_own_way_and_once(provider, host):
    @function_tool(failure_error_function=lambda context, error: f"<sorry: {error}>")
    async def fragile() -> str:
        raise KeyError(await backend.use("fragile"))

    @function_tool
    async def typed() -> str:
        raise ValueError("PRIVATE")

    typed.output_json_schema = {"type": "object", "properties": {}, "additionalProperties": False}
    provider.script("desk", "go", calls(("fragile",), ("typed",)), PAY, "{results}")
    site = await host(agent("desk", model=responses_model(), tools=[fragile, typed, refund]))

    result = await approved_result(site, "go")

    assert result == "<sorry: '<fragile>'> An error occurred while running the tool. <refund A-1 5>"
    assert provider.seen["fragile"] == 1


async def test_an_action_whose_arguments_are_refused_does_not_block(provider, host):
    provider.script("desk", "go", calls(("refund", "A-1", "much")), "{results}")

    assert "error" in await approved_result(await host(agent("desk", tools=[refund])), "go")


async def test_a_timeout_is_told_to_the_model_unless_the_tool_is_an_action(provider, host):
    async def forever() -> str:
        await asyncio.Event().wait()

    provider.script("desk", "read", calls(("read",)), "{results}")
    provider.script("desk", "write", calls(("write",)), "{results}")
    tools = [function_tool(forever, name_override=name, timeout=0.01) for name in ("read", "write")]
    site = await host(agent("desk", tools=tools), actions=["write"])

    assert "timed out" in await site.result(await site.say("read"))
    await site.reaches(await site.say("write"), State.BLOCKED)


async def test_a_tool_may_return_an_image_or_any_object(provider, host):
    class Row:
        def __str__(self):
            return "<a row>"

    @function_tool
    def photo():
        return ToolOutputImage(image_url="data:image/png;base64,AAAA")

    @function_tool
    def row():
        return Row()

    provider.script("desk", "go", calls(("photo",), ("row",)), PAY, "Seen.")
    await approved_result(await host(agent("desk", model=responses_model(), tools=[photo, row, refund])), "go")

    outputs = [it["output"] for it in provider.requests["desk go 3"]["input"] if "output" in it]
    assert outputs[:2] == [[{"type": "input_image", "image_url": "data:image/png;base64,AAAA"}], "<a row>"]


async def test_a_tools_result_can_be_the_typed_result_after_a_replay(provider, host):
    @function_tool
    def invoice():
        return backend.Invoice(number="F-7", cents=4000)

    provider.script("desk", "go", calls(("invoice",), ("refund", "A-1", 5)))
    desk = agent("desk", tools=[invoice, refund], output_type=backend.Invoice, tool_use_behavior="stop_on_first_tool")

    assert await approved_result(await host(desk), "go") == {"number": "F-7", "cents": 4000}


async def test_tool_guardrails_run_once_and_after_the_approval(provider, host):
    checked = []

    @tool_input_guardrail
    def before(data):
        checked.append(data.context.tool_arguments)
        is_bad = "bad" in data.context.tool_arguments
        return ToolGuardrailFunctionOutput.raise_exception() if is_bad else ToolGuardrailFunctionOutput.allow()

    @tool_output_guardrail
    def after(data):
        checked.append(data.output)
        return ToolGuardrailFunctionOutput.reject_content("<hidden>")

    @function_tool(tool_input_guardrails=[before], tool_output_guardrails=[after])
    def read(name: str) -> str:
        return "SECRET"

    provider.script("desk", "go", calls(("read", "good")), PAY, "{results}")
    provider.script("desk", "bad", calls(("read", "bad")))
    site = await host(agent("desk", tools=[read, refund]), approvers={"read": None})

    key = await site.say("go")
    question = await question_in(site, key)
    assert not checked
    await site.answer(key, question.id, APPROVED)
    await site.until(key, lambda status: status.questions and status.questions[0].id != question.id)
    await site.answer(key, (await question_in(site, key)).id, APPROVED)
    assert await site.result(key) == "<hidden> <refund A-1 5>"
    assert checked == ['{"name": "good"}', "SECRET"]

    key = await site.say("bad")
    await site.answer(key, (await question_in(site, key)).id, APPROVED)
    assert "guardrail" in (await site.reaches(key, State.REJECTED)).status.text


class Editor:
    async def create_file(self, operation):
        return await backend.use("create", operation.path)


async def run_shell(request):
    return await backend.use("run", *request.data.action.commands)


async def run_sql(context, text):
    return await backend.use("sql", text)


BUILTIN = {
    "run ls": (lambda **it: ShellTool(run_shell, **it), ("shell", "ls"), {"commands": ["ls"]}),
    "create a": (
        lambda **it: ApplyPatchTool(Editor(), **it),
        ("apply_patch", "a", "+x"),
        {"type": "create_file", "path": "a", "diff": "+x"},
    ),
    "sql drop": (lambda **it: CustomTool("sql", "Run SQL.", run_sql, **it), ("sql", "drop"), {"input": "drop"}),
}


@pytest.mark.parametrize("label", BUILTIN)
async def test_shell_patch_and_custom_tools_ask_for_approval(provider, host, label):
    make, call, details = BUILTIN[label]
    provider.script("desk", "go", calls(call), "{results}")
    site = await host(agent("desk", model=responses_model(), tools=[make(needs_approval=True)]))

    key = await site.say("go")
    question = await question_in(site, key)
    assert (question.approval.tool, question.approval.details) == (call[0], details)
    await site.answer(key, question.id, DENIED)
    assert "too risky" in await site.result(key)

    assert await approved_result(site, "go") == f"<{label}>"
    assert provider.seen[label] == 1


async def test_a_tool_that_approves_itself_is_not_asked_about_and_is_an_action(provider, host):
    provider.script("desk", "go", calls(("shell", "ls")), "{results}")
    provider.failures["run ls"] = [500]
    shell = ShellTool(run_shell, needs_approval=True, on_approval=lambda context, item: {"approve": True})
    site = await host(agent("desk", model=responses_model(), tools=[shell]))

    key = await site.say("go")
    await site.reaches(key, State.BLOCKED)
    [action] = [name for name in await site.store.records(key, "actions") if "tool shell" in name]
    await site.app.resolve(key, action, Done("<by hand>"), by="olga")

    assert await site.result(key) == "<by hand>"


async def test_a_hosted_mcp_tool_asks_for_approval_and_the_call_that_runs_it_is_never_repeated(provider, host):
    hosted = HostedMCPTool({"type": "mcp", "server_label": "wiki", "server_url": provider.url})
    provider.script("desk", "go", calls(("wiki", "delete", {"page": 7})), "{results}")
    site = await host(agent("desk", model=responses_model(), tools=[hosted]))

    key = await site.say("go")
    question = await question_in(site, key)
    assert (question.approval.tool, question.approval.details) == ("delete", {"page": 7})
    await site.answer(key, question.id, DENIED)
    assert "too risky" in await site.result(key)
    assert await approved_result(site, "go") == "<approved>"

    provider.failures["desk go 2"] = [500]
    key = await site.say("go")
    await site.answer(key, (await question_in(site, key)).id, APPROVED)
    await site.reaches(key, State.BLOCKED)


async def test_a_tool_that_the_provider_runs_cannot_be_given_approvers_and_a_computer_is_refused(app):
    with pytest.raises(SetupError, match="no tool named 'web_search'"):
        app.add(Agent("desk", tools=[WebSearchTool(), look_up]), approvers={"web_search": None})
    with pytest.raises(SetupError, match="ComputerTool"):
        app.add(Agent("desk", tools=[ComputerTool(lambda run_context: None)]))


@pytest.fixture
async def stock(stack):
    server = MCPServer("stock")

    @server.tool()
    async def order(item: str) -> str:
        return await backend.use("order", item)

    return {"url": f"{await stack.enter_async_context(served(server.streamable_http_app()))}/mcp"}


@pytest.mark.install
@pytest.mark.parametrize("way", ["require_approval", "tool_needs_approval", "approvers, with a prefix", "connected"])
async def test_an_mcp_servers_tools_ask_for_approval_and_its_connection_stays_as_it_was(
    provider, host, stock, stack, way
):
    is_required = way in ("require_approval", "connected")
    server = MCPServerStreamableHttp(stock, name="stock", require_approval=is_required)
    if way == "connected":
        await server.connect()
        stack.push_async_callback(server.cleanup)
    session, is_prefixed = server.session, "prefix" in way
    config = {"tool_needs_approval": way == "tool_needs_approval", "include_server_in_tool_names": is_prefixed}
    provider.script("clerk", "restock", calls(("order", "tea")), "{results}")
    clerk = agent("clerk", mcp_servers=[server], mcp_config=config)
    site = await host(clerk, approvers={"order": None} if is_prefixed else {})

    results = await asyncio.gather(approved_result(site, "restock"), approved_result(site, "restock"))

    assert results == ["<order tea>"] * 2
    assert provider.seen["order tea"] == 2
    assert server.session is session
    assert ("stock" in json.dumps(provider.requests["clerk restock 1"]["tools"])) == is_prefixed
