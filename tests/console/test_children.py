"""Child tasks, on their own pages and on their parent's."""

import asyncio

import pytest
from playwright.async_api import expect

from durabridge import State, spend
from tests.bridges.family import add_family, next_question
from tests.console.browsing import button, card, link, panel, shows
from tests.support import eventually

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_hidden_child_has_a_page_and_its_questions_are_answered_under_its_parent(shop, visit):
    site = await shop()
    add_family(site.app)
    await next_question(site, key := await site.start("decorate"), "Which colour?")
    page = await visit(f"{site.url}/console#/tasks")
    await expect(page.locator(".tasks b")).to_have_text(["decorate", "paint"])

    await page.goto(f"{site.url}/console#/inbox")
    await card(page, "Which colour?").get_by_label("Answer").fill("red")
    await page.keyboard.press("Control+Enter")
    await next_question(site, key, "Paint it?")
    await page.goto(f"{site.url}/console#/tasks/{key}")
    await shows(page, card(page, "Paint it?"))
    await button(card(page, "Paint it?"), "Approve").click()
    await site.result(key)

    await shows(page, panel(page, "Children").get_by_text("Completed"))
    await panel(page, "Children").get_by_role("link", name="paint").click()
    await expect(page.get_by_role("heading", name="paint")).to_be_visible()
    await expect(page.locator(".badge")).to_have_text("Completed")
    await expect(page.get_by_text("The hall is red.")).to_be_visible()
    await link(panel(page, "Details"), key).click()
    await expect(page.get_by_role("heading", name="decorate")).to_be_visible()


async def test_a_retry_has_the_children_that_it_has_kept(shop, visit):
    site = await shop()
    broken = {"south"}

    @site.app.task(title="Sales in {region}", hidden=True)
    async def sales(ctx, region: str):
        assert region not in broken

    @site.app.task
    async def report(ctx):
        await ctx.run(sales, region="north")
        await ctx.run(sales, region="south")

    await site.reaches(first := await site.start("report"), State.FAILED)
    broken.clear()
    await site.result(key := await site.app.retry(first))
    page = await visit(f"{site.url}/console#/tasks/{key}")
    await expect(panel(page, "Children").locator("b")).to_have_text(["Sales in north", "Sales in south"])
    await expect(panel(page, "Children").locator(".badge")).to_have_text(["Completed", "Completed"])


async def test_a_page_has_all_its_children_and_what_they_have_used_so_far(shop, visit):
    site = await shop()

    @site.app.task(title="Part {number}", hidden=True)
    async def part(ctx, number: int):
        await ctx.step("think", lambda: spend(tokens=1000, usd="0.1"))
        if not number:
            await ctx.receive("go")

    @site.app.task
    async def whole(ctx):
        await asyncio.gather(*(ctx.run(part, number=number) for number in range(101)))

    async def all_have_spent():
        return (await site.gateway.usage.of_task(await site.get(key))).get("tokens") == 101_000

    key = await site.start("whole")
    await eventually(all_have_spent)
    page = await visit(f"{site.url}/console#/tasks/{key}")
    await expect(panel(page, "Usage").locator("dd")).to_have_text(["101,000", "10.1"])
    await expect(panel(page, "Children")).to_contain_text("100 of 101")
    await button(page, "Show more").click()
    titles = panel(page, "Children").locator("b")
    await expect(titles).to_have_count(101)
    assert set(await titles.all_inner_texts()) == {f"Part {number}" for number in range(101)}
    await expect(button(page, "Show more")).to_be_hidden()
