"""Remakes the manual's picture: `python -m tests.console.screenshot`. Install the font Inter and pngquant first."""

import asyncio
import subprocess
import tempfile
from typing import Literal

from playwright.async_api import expect

from durabridge import App, Approval, Context, StaticTokens
from tests.console.browsing import button, chromium, panel, sign_in, watched
from tests.processes import ROOT
from tests.support import TOKENS, Caller, served

PICTURE = ROOT / "docs" / "console.png"


def pay_back(order: str, cents: int) -> str:
    return "re_1"


def make_shop(folder):
    app = App("shop", store=f"sqlite:///{folder}/shop.db", auth=StaticTokens(TOKENS), bridges=["control"])

    @app.task(title="Refund of order {order}")
    async def refund(ctx: Context, order: str) -> None:
        await ctx.progress(f"Checking order {order}")
        await ctx.step("check", asyncio.sleep, 1)
        await ctx.write(f"Order {order} arrived on 12 March with a cracked lid, and the carrier confirms the damage. ")
        await ctx.write("It is within the 30-day window, so the full price can be refunded.")
        await ctx.attach("return-label.pdf", bytes(48_200))
        await ctx.progress("")
        await ctx.step("price", asyncio.sleep, 1)
        details = {"order": order, "customer": "Maria Keller", "to": "Visa ending in 4242"}
        await ctx.action(
            "pay_back", pay_back, order, 8_900, approval=Approval("Refund €89.00?", details, timeout=86_400)
        )

    @app.task
    async def reorder(ctx: Context) -> str:
        return await ctx.ask("speed", "How should the new stock be shipped?", Literal["standard", "express"])

    return app


async def main():
    with tempfile.TemporaryDirectory() as folder:
        app = make_shop(folder)
        looks = {"viewport": {"width": 1000, "height": 733}, "device_scale_factor": 1.5, "locale": "en-GB"}
        async with (
            app.running() as running,
            served(app.asgi(), lifespan="off") as url,
            chromium() as browser,
            watched(browser, url, **looks) as context,
        ):
            ann = Caller(running)
            await ann.start("reorder")
            await ann.asked(key := await ann.start("refund", order="A-1042"), "pay_back")
            page = await context.new_page()
            await page.goto(f"{url}/console#/tasks/{key}")
            await sign_in(page, "ann-token")
            await expect(button(page, "Approve")).to_be_enabled()
            await expect(panel(page, "Timeline")).to_contain_text("Needs input")
            await expect(page).to_have_title("(2) shop")
            await page.screenshot(path=PICTURE)
    subprocess.run(["pngquant", "--force", "--strip", "--nofs", "--output", PICTURE, PICTURE], check=True)


if __name__ == "__main__":
    asyncio.run(main())
