"""Starting a task from its form, and chatting."""

import re
from decimal import Decimal
from typing import Annotated

import pytest
from playwright.async_api import expect
from pydantic import Field

from durabridge import Context, File, Hints, Message, StaticTokens
from tests.console.browsing import button, card, link, panel
from tests.support import TOKENS

pytestmark = pytest.mark.asyncio(loop_scope="session")

NOTE = {"name": "a&b é.txt", "mimeType": "text/plain", "buffer": b"abc"}


async def tasks_of(page, site):
    return (await (await page.request.get(f"{site.url}/tasks")).json())["tasks"]


async def lose_the_next_reply(page, site):
    async def lose(route):
        await route.fetch()
        await route.abort()

    await page.route(f"{site.url}/tasks", lose, times=1)


async def say(page, text):
    await page.get_by_role("textbox", name="Message").fill(text)
    await page.keyboard.press("Enter")


async def test_a_form_starts_one_task_despite_a_refusal_a_lost_reply_and_a_double_click(shop, visit):
    site = await shop()

    @site.app.task(hints=Hints(title="File a claim"))
    async def claim(amount: Decimal, receipts: Annotated[list[File], Field(min_length=1)], copies: int = 1) -> str:
        return f"{amount} {copies} {[(it.name, await it.read()) for it in receipts]}"

    page = await visit(f"{site.url}/console#/start")
    await page.get_by_role("link", name="File a claim").click()
    await button(page, "Start").click()
    await expect(page.get_by_label("Amount")).to_have_accessible_description(re.compile("Amount is required"))
    await page.get_by_label("Amount").fill("0.12345678901234567891")
    await button(page, "Remove Receipts 1").click()  # a list that needs an item starts with a row
    await button(page, "Start").click()
    await expect(page.get_by_text("Receipts should have at least 1 item, not 0.")).to_be_visible()
    await page.get_by_role("button", name="Add").click()
    await page.locator("input[type=file]").set_input_files(NOTE)
    await expect(page.get_by_text("The id of an upload")).to_have_count(0)
    await lose_the_next_reply(page, site)
    await button(page, "Start").click()
    await expect(page.get_by_role("alert")).to_contain_text("it will not start twice")
    await button(page, "Start").dblclick()
    await expect(panel(page, "Output")).to_contain_text("0.12345678901234567891 1 [('a&b é.txt', b'abc')]")
    assert len(await tasks_of(page, site)) == 1
    await page.goto(f"{site.url}/console#/start/gone")
    await expect(page.get_by_text("There is no task of this name")).to_be_visible()


async def test_behind_an_authenticator_the_page_says_how_to_allow_starting(shop, visit):
    site = await shop(auth=StaticTokens(TOKENS))
    page = await visit(f"{site.url}/console#/start", "ann-token")
    await expect(page.get_by_text("DURABRIDGE_CONTROL_START=true")).to_be_visible()


async def test_a_chat_has_files_questions_a_stop_and_its_earlier_turns(shop, visit, gate):
    site = await shop()

    @site.app.task(conversational=True)
    async def talk(ctx: Context, message: Message, loud: bool = False) -> str:
        if message.text == "hang":
            await ctx.progress("Thinking")
            await ctx.write("Let me see")
            await ctx.action("hold", gate)
        assert message.text != "break"
        if message.text == "ask":
            await ctx.write("One thing first.")
            return f"Hello, {await ctx.ask('name', 'Your name?')}"
        files = [await ctx.read(it) for it in message.parts if it.kind == "file"]
        said = f"{len(await ctx.earlier('said'))} before {await ctx.step('said', lambda: message.text)} {files}"
        return said.upper() if loud else said

    page = await visit(f"{site.url}/console#/start/talk", viewport={"width": 390, "height": 640})
    turns, box = page.get_by_role("article"), page.get_by_role("textbox", name="Message")
    await expect(box).to_be_focused()
    await page.locator("input[type=file]").set_input_files([NOTE, NOTE | {"name": "wrong.txt"}])
    await button(page, "Remove wrong.txt").click()
    await lose_the_next_reply(page, site)
    await say(page, "<b>one</b>")
    await expect(page.get_by_text("it will not start twice")).to_be_visible()
    await expect(turns.last).to_contain_text("0 before <b>one</b> [b'abc']")
    await expect(button(page, "Stop")).to_be_hidden()
    await box.press("Enter")
    await expect(box).to_have_value("")
    await expect(page.get_by_role("list", name="Attached files")).to_be_empty()
    assert len(await tasks_of(page, site)) == 1

    await say(page, "hang")
    await expect(turns.last).to_contain_text("Let me seeRunningThinking")
    await say(page, "ask")
    await expect(page.get_by_text("the last turn had not ended")).to_be_visible()
    await button(page, "Stop").click()
    await expect(turns.last.locator(".badge")).to_have_text("Canceling")
    gate.open()
    await expect(turns.last.locator(".badge")).to_have_text("Canceled")
    await box.press("Enter")
    await card(page, "Your name?").wait_for()
    await page.reload()
    await card(page, "Your name?").get_by_role("textbox").fill("Ann")
    shown = await turns.last.inner_text()
    assert re.findall(r"\bask\b|One thing first|Your name", shown) == ["ask", "One thing first", "Your name"]
    await button(card(page, "Your name?"), "Send").click()
    await expect(turns.last.get_by_text("Hello, Ann")).to_be_in_viewport()
    await expect(button(page, "Stop")).to_be_hidden()
    await page.get_by_label("Loud").get_by_label("Yes").check()
    await say(page, "two")
    await expect(turns.last).to_contain_text("1 BEFORE TWO")

    # Another client goes on with it, for more than a page.
    conversation = (await tasks_of(page, site))[0]["conversationId"]
    for number in range(20):
        body = {"name": "talk", "arguments": {"message": f"m{number}"}, "conversationId": conversation}
        started = await page.request.post(f"{site.url}/tasks", data=body)
    await site.result((await started.json())["taskId"])
    await page.reload()
    await expect(turns.last.get_by_text("21 before m19")).to_be_in_viewport()
    await button(page, "Show earlier turns").click()
    await expect(page.locator(".user > .text")).to_have_text(
        ["<b>one</b>", "hang", "ask", "two", *(f"m{number}" for number in range(20))]
    )
    await link(page, "New chat").click()
    await expect(turns).to_have_count(0)
    await say(page, "three")
    await expect(turns).to_contain_text(["0 before three"])
    await expect(button(page, "Stop")).to_be_hidden()
    await say(page, "break")
    await expect(turns.nth(1).get_by_text("pass on this task's id")).to_be_visible()
