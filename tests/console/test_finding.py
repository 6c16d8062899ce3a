"""Finding one task among many, and what its page then says."""

import json

import pytest
from playwright.async_api import expect

from durabridge import Admission, State
from durabridge.contract import Message, TextPart
from durabridge.gateway import finding
from tests.console.accessibility import assert_accessible
from tests.console.browsing import button, link, panel, shows
from tests.support import Gate

pytestmark = pytest.mark.asyncio(loop_scope="session")

PHONE = {"width": 390, "height": 800}
IS_WHOLE = "it => it.scrollWidth <= it.clientWidth && it.getBoundingClientRect().right <= innerWidth"


async def with_refunds(site, count):
    @site.app.task(title="Refund {order}")
    async def refund(order: str, account: str = "MARKER"):
        return "Paid"

    keys = []
    for number in range(count):
        await site.result(key := await site.start("refund", order=f"A-{number}"))
        keys.append(key)
    return keys


async def test_a_search_reads_to_the_end_before_it_says_that_nothing_matches(shop, visit, monkeypatch):
    monkeypatch.setattr(finding, "BATCH", 1)
    site = await shop()
    keys = await with_refunds(site, 12)
    message = Message("m", "user", (TextPart("Where is <b>my</b> parcel?"),))
    await site.result((await site.gateway.start(site.identity, Admission("echo", {"text": "In Faro"}, message))).key)
    page = await visit(f"{site.url}/console")
    labels, box = page.locator(".tasks b"), page.get_by_role("searchbox")
    await expect(page.locator(".tasks li").first).to_contain_text("Where is <b>my</b> parcel?echo")
    await expect(page.locator(".tasks .status")).to_have_text(["In Faro"] + ["Paid"] * 12)
    assert "MARKER" not in await page.content()
    await assert_accessible(page)

    held = Gate()

    async def hold(route):
        await held()
        await route.continue_()

    await page.route("**/tasks?*cursor=*", hold)
    await box.fill("REFUND a-0")
    await held.reached.wait()
    await expect(page.get_by_text("Searching…")).to_be_visible()
    await expect(page.get_by_text("No task matches")).to_be_hidden()
    held.open()
    await expect(labels).to_have_text(["Refund A-0"])
    await expect(box).to_be_focused()
    short_id = await page.locator(".tasks code").inner_text()
    for search, found in (
        ("echo", ["Where is <b>my</b> parcel?"]),
        (short_id, ["Refund A-0"]),
        (keys[5], ["Refund A-5"]),
    ):
        await box.fill(search)
        await box.press("Enter")
        await expect(labels).to_have_text(found)
    await box.fill("MARKER")
    await expect(page.get_by_text("No task matches")).to_be_visible()
    await site.run("refund", order="marker")
    await shows(page, page.get_by_text("Refund marker"))


async def test_rows_stay_under_the_pointer_and_back_keeps_the_place(shop, visit, gate):
    site = await shop()
    await site.streamed(slow := await site.start("slow"), "Hello, ")
    await with_refunds(site, 48)
    page = await visit(f"{site.url}/console", viewport={"width": 1280, "height": 500})
    labels = page.locator(".tasks b")
    await page.get_by_role("searchbox").fill("refund")
    await page.wait_for_url("**search=refund")
    await link(page, "Older").click()
    await expect(labels).to_have_count(23)
    row = page.get_by_role("link", name="Refund A-3 ")
    await row.scroll_into_view_if_needed()
    place = await row.bounding_box()
    await row.click()
    await expect(page.get_by_role("heading", name="Refund A-3")).to_be_visible()
    await page.go_back()
    await expect(row).to_be_focused()
    assert await row.bounding_box() == place
    assert await page.evaluate("scrollY") > 0
    await expect(page.get_by_role("searchbox")).to_have_value("refund")
    await expect(link(page, "Newer")).to_be_visible()

    await site.streamed(await site.start("slow"), "Hello, ")
    await site.run("echo", text="")
    await page.goto(f"{site.url}/console#/tasks")
    await expect(labels.first).to_have_text("echo")
    await labels.first.hover()
    before = await labels.all_inner_texts()
    gate.open()
    await site.result(slow)
    await shows(page, button(page, "Update the list"))
    await expect(page.locator(".tasks .badge").nth(1)).to_have_text("Completed")
    assert await labels.all_inner_texts() == before
    await labels.first.click()
    await expect(panel(page, "Details")).to_be_visible()
    await page.go_back()
    await expect(labels).to_have_text(before)
    await button(page, "Update the list").click()
    await expect(labels.first).to_have_text("slow")
    await labels.first.hover()
    await site.run("order", count=1)
    await page.reload()
    await expect(labels.first).to_have_text("order")


async def test_a_page_says_its_whole_name_and_what_comes_next(shop, visit, gate):
    site = await shop()
    name = "generate_the_quarterly_report_for_every_region_and_product"

    @site.app.task(name=name)
    async def report(ctx):
        await ctx.progress("Adding up")
        await ctx.sleep("pause", 0.01)
        await ctx.attach("totals", {"cents": 2**70 + 1})
        await ctx.sleep("nap", 7500)

    @site.app.task
    async def charge(ctx):
        await ctx.action("charge", gate)

    await site.start(name)
    page = await visit(f"{site.url}/console", viewport=PHONE)
    await expect(page.locator(".tasks .status")).to_have_text("Wakes in 2 hours")
    assert await page.get_by_text(name).evaluate(IS_WHOLE)
    await page.get_by_text(name).click()
    await expect(page.locator(".status-text")).to_contain_text("Adding upWakes in 2 hours, at ")
    await expect(panel(page, "Timeline").get_by_text("Sleeping")).to_have_count(2)
    await expect(panel(page, "Timeline").get_by_text("Adding up")).to_have_count(1)
    assert await page.get_by_role("heading", name=name).evaluate(IS_WHOLE)
    async with page.expect_download() as caught:
        await button(page, "Download totals.json").click()
    download = await caught.value
    assert download.suggested_filename == "totals.json"
    assert json.loads((await download.path()).read_text()) == {"cents": 2**70 + 1}
    await assert_accessible(page)

    await site.reaches(key := await site.start("fail", how="inside"), State.FAILED)
    await page.goto(f"{site.url}/console#/tasks/{key}")
    await expect(page.get_by_text(f"If you ask for help, pass on this task's id: {key}")).to_be_visible()

    await page.goto(f"{site.url}/console#/tasks/{await site.start('charge')}")
    await gate.reached.wait()
    await button(page, "Cancel task").click()
    await button(page, "Cancel it").click()
    await expect(page.locator(".badge")).to_have_text("Canceling")
    await page.reload()
    await expect(page.locator(".badge")).to_have_text("Canceling")
    await expect(button(page, "Cancel task")).to_be_hidden()
    await link(page, "Tasks").click()
    await expect(page.locator(".badge").first).to_have_text("Canceling")
    gate.open()
    await shows(page, page.locator(".badge", has_text="Canceled"))
