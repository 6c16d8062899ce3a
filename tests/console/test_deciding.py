"""The inbox, approvals, and who is signed in to decide them."""

import asyncio

import pytest
from playwright.async_api import expect

from durabridge import State, StaticTokens
from tests.console.browsing import button, card, link, shows
from tests.support import BOB, TOKENS, Caller

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_a_refresh_wipes_nothing_and_moves_no_button(shop, visit):
    site = await shop()
    await site.asked(key := await site.start("pay"), "small", "large")
    page = await visit(f"{site.url}/console#/inbox")
    small, large = card(page, "Pay 5?"), card(page, "Pay 500?")
    await expect(link(large, "Open task")).to_be_visible()
    await large.get_by_label("Reason").fill("Too mu")
    places = [await button(it, "Approve").bounding_box() for it in (small, large)]

    await site.answer(key, "small", {"approved": True})
    await site.asked(await site.start("interview"), "name")
    await shows(page, card(page, "Your name?"))
    await expect(small).to_contain_text("No longer open")
    await expect(button(small, "Approve")).to_be_disabled()
    assert [await button(it, "Approve").bounding_box() for it in (small, large)] == places
    await page.route("**/tasks/questions?*", lambda route: route.abort())  # so that the page's list stays stale
    await page.keyboard.type("ch\n")
    await button(large, "Deny").dblclick()
    assert await site.result(key) == ["paid 5", "local: Too much"]
    await expect(large.get_by_role("status")).to_have_text("Denied")
    await expect(large.get_by_role("alert", include_hidden=True)).to_be_empty()
    assert await button(large, "Approve").bounding_box() == places[1]
    await button(page, "Clear closed").click()
    await expect(page.locator(".prompt")).to_have_text(["Your name?"])


async def test_an_approver_sees_only_the_question(shop, visit):
    site = await shop(auth=StaticTokens(TOKENS))
    await site.reaches(key := await site.start("pay", manager=True), State.SLEEPING)
    await Caller(site.running, BOB).asked(await Caller(site.running, BOB).start("pay"), "small", "large")
    page = await visit(f"{site.url}/console#/tasks/{key}", "bob-token")
    await expect(page.locator(".prompt")).to_have_text(["Pay 5?", "Pay 500?"])
    await expect(page.get_by_role("region")).to_have_count(0)
    await button(card(page, "Pay 5?"), "Approve").click()
    await expect(card(page, "Pay 5?")).to_contain_text("Approved")

    await page.get_by_role("link", name="Inbox").click()
    await expect(page.locator(".prompt")).to_have_count(3)
    await expect(link(page, "Open task")).to_have_count(2)
    others = card(page, "Pay 500?").filter(has_not=link(page, "Open task"))
    await button(others, "Approve").click()
    assert await site.result(key) == ["paid 5", "paid 500"]


async def test_a_long_inbox_comes_in_pages(shop, visit):
    site = await shop()
    keys = await asyncio.gather(*(site.start("interview") for _ in range(51)))
    await asyncio.gather(*(site.asked(key, "name") for key in keys))
    page = await visit(f"{site.url}/console#/inbox")
    await expect(page.locator(".prompt")).to_have_count(50)
    await expect(page).to_have_title("(50+) shop")
    await button(page, "Show more").click()
    await expect(page.locator(".prompt")).to_have_count(51)
    await expect(button(page, "Show more")).to_be_hidden()
