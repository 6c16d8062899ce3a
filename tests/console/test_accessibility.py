"""Every page and state of the users' console, under an accessibility checker."""

import pytest

from durabridge import Context, File, Message, State, StaticTokens
from durabridge_control import ControlBridge
from tests.console.accessibility import assert_accessible, findings
from tests.console.browsing import button, card, sign_in
from tests.shop import Parcel, Total
from tests.support import TOKENS

pytestmark = pytest.mark.asyncio(loop_scope="session")

SPOIL = """() => {
  document.querySelector("main").append(document.createElement("input"));
  document.querySelector("h1").style.color = "#222";
}"""


def add_more_tasks(app):
    @app.task
    async def claim(receipt: File, parcel: Parcel, copies: int = 1) -> None:
        """Claim money back."""

    @app.task
    async def nap(ctx: Context) -> None:
        await ctx.sleep("nap", 3600)

    @app.task
    async def count(ctx: Context) -> Total:
        await ctx.attach("receipt.bin", b"1")
        await ctx.attach("elsewhere.pdf", url="https://files.example/a.pdf")
        return Total(count=1, price=2)

    @app.task
    async def family(ctx: Context) -> Total:
        await ctx.attach("figures", {"rows": list(range(50))})
        return await ctx.run(count)

    @app.task(conversational=True)
    async def talk(ctx: Context, message: Message, loud: bool = False) -> str:
        await ctx.write("One thing first.")
        return await ctx.ask("name", "Your name?")


async def test_no_page_has_a_serious_finding(shop, visit):
    site = await shop(auth=StaticTokens(TOKENS), bridges=[ControlBridge(start=True)])
    add_more_tasks(site.app)
    page = await visit(f"{site.url}/console")
    found = []

    async def check(shown, at=None):
        if at:
            await page.goto(f"{site.url}/console#/{at}")
        await page.locator("body").get_by_text(shown).filter(visible=True).first.wait_for()
        found.extend(f"With {shown!r}, {it}" for it in await findings(page))

    await sign_in(page, "wrong")
    await page.get_by_role("alert").filter(visible=True).wait_for()
    await check("Sign in")
    await sign_in(page, "ann-token")
    await check("No tasks yet")
    await check("Nothing", "inbox")

    keys = {}
    for name, arguments, state in (
        ("slow", {}, State.RUNNING),
        ("nap", {}, State.SLEEPING),
        ("family", {}, State.COMPLETED),
        ("fail", {"how": "badly"}, State.FAILED),
        ("pack", {}, State.INPUT_REQUIRED),
        ("pay", {}, State.INPUT_REQUIRED),
    ):
        keys[name] = await site.start(name, **arguments)
        await site.reaches(keys[name], state)
    await check("family", "tasks")
    await check("figures", f"tasks/{keys['family']}")
    await check("Internal error", f"tasks/{keys['fail']}")
    await check("Sleeping", f"tasks/{keys['nap']}")
    await check("Hello,", f"tasks/{keys['slow']}")
    await button(page, "Cancel task").click()
    await check("Cancel this task?")
    await page.keyboard.press("Escape")
    await check("Task not found", "tasks/unknown")

    await page.goto(f"{site.url}/console#/inbox")
    await button(card(page, "What parcel?"), "Send").click()
    await button(card(page, "Pay 5?"), "Approve").click()
    await check("Approved")

    await check("Say it back.", "start")
    await page.get_by_role("link", name="claim").click()
    await button(page, "Start").click()
    await check("Receipt is required")
    await page.goto(f"{site.url}/console#/chat/talk")
    await page.get_by_role("textbox", name="Message").fill("Hello")
    await button(page, "Send").click()
    await card(page, "Your name?").wait_for()
    await page.locator("input[type=file]").set_input_files({"name": "a.txt", "mimeType": "text/plain", "buffer": b"a"})
    await page.context.set_offline(True)
    await check("The server cannot be reached")

    key = await site.start("pay", manager=True)
    page = await visit(f"{site.url}/console#/tasks/{key}", "bob-token")
    await button(card(page, "Pay 500?"), "Deny").click()
    await check("Denied")
    assert not found, "\n".join(found)


async def test_the_checker_finds_a_missing_label_and_text_that_is_lost_in_the_dark(shop, visit):
    page = await visit(f"{(await shop()).url}/console#/inbox")
    await assert_accessible(page)
    await page.evaluate(SPOIL)
    assert {it.partition(" at ")[0] for it in await findings(page)} == {
        *(f"{width} px, light: label" for width in (1280, 390)),
        *(f"{width} px, dark: color-contrast" for width in (1280, 390)),
    }
