"""The console's main flows, for any browser: start, stream, answer, approve, find and chat.

As a program, this goes through them in Firefox, on the server at the URL that it is given.
"""

import asyncio
import sys

from playwright.async_api import expect

from durabridge import Approval, Context, Message
from tests.console.browsing import button, card, firefox, link, panel, watched
from tests.shop import transfer

LARGE = "12345678901234567890"


def add_flows(app):
    @app.task(title="Refund {order}")
    async def refund(ctx: Context, order: str) -> str:
        await ctx.write(f"Looking at {order}.")
        cents = await ctx.ask("cents", "How many cents?", int)
        await ctx.write(" Found it.")
        return await ctx.action("pay", transfer, cents, "card", approval=Approval("Refund it?", {"cents": cents}))

    @app.task(conversational=True)
    async def notes(ctx: Context, message: Message) -> str:
        files = [(await ctx.read(it)).decode() for it in message.parts if it.kind == "file"]
        return " + ".join([*await ctx.earlier("note"), await ctx.step("note", lambda: message.text), *files])


async def go_through(page, url):
    await page.goto(f"{url}/console")
    await link(page, "Start").click()
    await page.get_by_role("link", name="refund").click()
    await page.get_by_label("Order").fill("A-77")
    await button(page, "Start").click()
    await expect(panel(page, "Output")).to_contain_text("Looking at A-77.")

    await card(page, "How many cents?").get_by_role("textbox").fill(LARGE)
    await button(card(page, "How many cents?"), "Send").click()
    await expect(panel(page, "Output")).to_contain_text("Looking at A-77. Found it.")

    await page.get_by_role("link", name="Inbox").click()
    await expect(page.get_by_role("heading", level=1)).to_have_text("Inbox")
    await expect(card(page, "Refund it?")).to_contain_text(LARGE)
    await button(page, "Approve").click()
    await expect(card(page, "Refund it?")).to_contain_text("Approved")

    await link(page, "Start").click()
    await page.get_by_role("link", name="notes").click()
    await page.get_by_role("textbox", name="Message").fill("one")
    await page.keyboard.press("Enter")
    await expect(page.get_by_role("article").get_by_text("one")).to_have_count(2)
    await page.reload()
    await expect(page.get_by_role("article").get_by_text("one")).to_have_count(2)
    await page.locator("input[type=file]").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"3"})
    await page.get_by_role("textbox", name="Message").fill("two")
    await button(page, "Send").click()
    await expect(page.get_by_role("log")).to_contain_text("one + two + 3")

    await link(page, "Tasks").click()
    await expect(page.get_by_role("link", name="notes")).to_have_count(2)
    await page.get_by_role("searchbox").fill("a-77")
    await expect(page.get_by_role("link", name="notes")).to_have_count(0)
    await page.get_by_role("link", name="Refund A-77").click()
    await expect(panel(page, "Output")).to_contain_text(f"paid {LARGE}")


async def in_firefox(url):
    async with firefox() as browser, watched(browser, url) as context:
        page = await context.new_page()
        await go_through(page, url)
        print(await page.evaluate("navigator.userAgent"))


if __name__ == "__main__":
    asyncio.run(in_firefox(sys.argv[1]))
