"""The main flows in another browser, on another store, and with a real agent that `durabridge serve` runs."""

import os
import re
import sys

import pytest
from playwright.async_api import expect

from tests.adapters.provider import Provider, calls
from tests.console.browsing import button, link
from tests.console.flows import add_flows, go_through
from tests.processes import ROOT
from tests.support import served
from tests.tools import playwright_for_firefox, run

pytestmark = pytest.mark.asyncio(loop_scope="session")

AGENT = f"""
import sys
sys.path.append({str(ROOT)!r})
from tests.adapters.agents.pydantic_ai import desk

agent = desk()
"""


async def test_in_chromium_on_postgresql(shop, visit, postgres_url):
    site = await shop(store=postgres_url)
    add_flows(site.app)
    await go_through(await visit(f"{site.url}/console"), site.url)


@pytest.mark.slow
async def test_in_firefox(shop):
    path = os.pathsep.join([str(playwright_for_firefox()), *sys.path])
    site = await shop()
    add_flows(site.app)
    env = os.environ | {"PYTHONPATH": path}
    assert "Firefox/" in await run(sys.executable, "-m", "tests.console.flows", site.url, cwd=ROOT, env=env)


async def test_serving_an_agent_is_enough_to_chat_with_it_through_a_crash(processes, visit, stack, tmp_path):
    provider = Provider()
    env = {"SCRIPTED_PROVIDER": await stack.enter_async_context(served(provider.asgi, lifespan="off"))}
    stack.callback(provider.release_all)
    provider.script("desk", "Refund A-1", calls(("look_up", "A-1")), calls(("refund", "A-1", 40)), "Done: {results}")
    provider.script("desk", "Thanks", "You are welcome.")
    lookup, _ = provider.hold("look_up A-1"), provider.hold("desk Refund A-1 3 midway")
    (tmp_path / "my_agent.py").write_text(AGENT)
    server = await processes.serve("my_agent.py:agent", **env)

    page = await visit(re.search(r"Console +(\S+)", server.banner)[1])
    turn, box = page.get_by_role("article").last, page.get_by_role("textbox", name="Message")
    await link(page, "Start a task").click()
    await box.fill("Refund A-1")
    await box.press("Enter")
    await expect(turn).to_contain_text("look_up")
    lookup.open()
    await button(turn, "Approve").click()
    await expect(turn).to_contain_text("Done:")
    await processes.restart(server, "my_agent.py:agent", **env)
    await expect(turn.locator(".parts:not(.user) > .text:visible")).to_have_text(
        ["Done: <look_up A-1> <refund A-1 40>"]
    )
    await expect(button(turn, "Stop")).to_be_hidden()
    assert provider.seen["refund A-1 40"] == 1

    await link(turn, "Details").click()
    await link(page, "Open the chat").click()
    await expect(turn).to_contain_text("Allow refund?Approved by youDone:")
    await box.fill("Thanks")
    await box.press("Enter")
    await expect(turn).to_contain_text("You are welcome.")
    assert "<refund A-1 40>" in str(provider.requests["desk Thanks 1"])
