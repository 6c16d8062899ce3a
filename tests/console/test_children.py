"""A child task that is in no catalogue."""

import pytest
from playwright.async_api import expect

from tests.bridges.test_children import add_family, child_of, next_question
from tests.console.browsing import button, card, shows

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_hidden_child_has_a_page_and_its_questions_are_answered_under_its_parent(shop, visit):
    site = await shop()
    add_family(site.app)
    await next_question(site, key := await site.start("decorate"), "Which colour?")
    page = await visit(f"{site.url}/console")
    await expect(page.locator(".tasks b")).to_have_text(["decorate", "paint"])

    await page.goto(f"{site.url}/console#/inbox")
    await card(page, "Which colour?").get_by_label("Answer").fill("red")
    await page.keyboard.press("Control+Enter")
    await next_question(site, key, "Paint it?")
    await page.goto(f"{site.url}/console#/tasks/{key}")
    await shows(page, card(page, "Paint it?"))
    await button(card(page, "Paint it?"), "Approve").click()
    await site.result(key)

    await page.goto(f"{site.url}/console#/tasks/{await child_of(site)}")
    await expect(page.get_by_role("heading", name="paint")).to_be_visible()
    await expect(page.locator(".badge")).to_have_text("Completed")
    await expect(page.get_by_text("The hall is red.")).to_be_visible()
