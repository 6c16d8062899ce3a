"""The operator's view, with a test for each of an operator's jobs."""

import re

import pytest
import pytest_asyncio
from playwright.async_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from durabridge import App, Settings, State
from tests.console.accessibility import assert_accessible
from tests.console.browsing import button, link, panel, sign_in
from tests.console.operating import MARKUP, OPTIONS, add_work, start_work
from tests.support import Caller, served

pytestmark = pytest.mark.asyncio(loop_scope="session")


@pytest_asyncio.fixture(loop_scope="session")
async def site(stack, sqlite_url, gate):
    settings = Settings(poll_seconds=0.05, shutdown_seconds=0)
    app = App("shop", store=sqlite_url, bridges=["control"], settings=settings, **OPTIONS)
    bank = add_work(app, gate)
    site = Caller(await stack.enter_async_context(app.running()))
    site.url = await stack.enter_async_context(served(Starlette(routes=[Mount("/agents", app.asgi())]), "off"))
    site.bank, site.keys = bank, await start_work(site, gate)
    site.view = f"{site.url}/agents/operator"
    return site


async def give_reason(page, reason, confirm):
    await page.get_by_label("Reason", exact=True).fill(reason)
    await button(page.get_by_role("dialog"), confirm).click()


async def test_signing_in_and_finding_a_task(site, visit):
    page = await visit(f"{site.url}/agents/console", "ann-token")
    await button(page, "Sign out").wait_for()
    await page.goto(site.view)
    await sign_in(page, "ann-token")
    await expect(page.get_by_role("alert")).to_contain_text("does not accept")
    await sign_in(page, "olga-token")
    await expect(page.get_by_role("banner")).to_contain_text("staff/olga")
    await expect(panel(page, "Limits").get_by_role("row").last).to_have_text("warehouse1 of 11 of 601")
    await expect(panel(page, "Schedules")).to_contain_text("Europe/Lisbon")
    await assert_accessible(page)

    rows = page.locator("tbody tr")
    await link(page, "Tasks").click()
    await expect(rows).to_have_count(5)
    await assert_accessible(page)
    await page.get_by_label("Tenant").fill("globex")
    await page.keyboard.press("Enter")
    await expect(rows).to_have_text([re.compile("invoice")])
    await page.get_by_text("globex has used this day 120 tokens").wait_for()
    await page.get_by_label("Tenant").fill("")
    for search, found in (("a-77 REFUND", "Refund A-77"), (site.keys.running[-8:], "Running")):
        await page.get_by_label("Id or title").fill(search)
        await page.keyboard.press("Enter")
        await expect(rows).to_have_text([re.compile(found)])

    await button(page, "Sign out").click()
    await page.goto(f"{site.url}/agents/console")
    await button(page, "Sign out").wait_for()  # the user is still signed in


async def test_looking_into_a_blocked_task_and_resolving_it(site, visit):
    page = await visit(f"{site.view}/#/tasks/{site.keys.blocked[-8:]}", "olga-token")
    main, quote = page.get_by_role("main"), page.get_by_role("listitem").filter(has_text="3 tries")
    await expect(panel(page, "Problem")).to_contain_text(f"The bank is down. {MARKUP}")
    await expect(quote.locator(".track [data-state=failed]")).to_have_count(2)
    await expect(quote.locator(".track [data-state=completed]")).to_be_visible()
    await expect(panel(page, "Children")).to_contain_text("Done")
    await expect(panel(page, "Usage")).to_contain_text("5,000 tokens, with 120 tokens used")
    await expect(panel(page, "Approvals")).to_contain_text("Approved by ann")
    values = ["quote for A-77", "12345678901234567890", "Damaged in transit"]

    async def values_shown():
        text = await main.text_content()
        return [it for it in values if it in text]

    assert not await values_shown()

    await button(page, "Show values").click()
    await give_reason(page, "Ticket 7", "Show values")
    await expect(panel(page, "Arguments")).to_contain_text('"card": "**********"')
    assert await values_shown() == values
    await assert_accessible(page)
    await button(page, "Hide values").click()
    assert not await values_shown()

    await button(page, "Resolve").click()
    await page.get_by_label("It took effect").check()
    await page.get_by_label("Its result").fill("forty")
    await give_reason(page, "It is on the statement", "Resolve")
    await expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("not JSON")
    await assert_accessible(page)
    await page.get_by_label("Its result").fill("90071992547409931")
    await button(page.get_by_role("dialog"), "Resolve").click()
    assert await site.result(site.keys.blocked) == "Refunded 90071992547409931"
    await expect(page.locator(".badge")).to_have_text("Completed")

    await link(page, "What operators did and saw").click()
    await expect(page.locator("tbody tr")).to_contain_text(["It is on the statement", "Ticket 7"])
    await assert_accessible(page)


async def test_retrying_canceling_and_exporting(site, visit):
    page = await visit(f"{site.view}#/tasks/{site.keys.failed}", "olga-token")
    await expect(panel(page, "Failure")).to_contain_text("ConnectionError: The bank is down.")
    await expect(panel(page, "Failure")).not_to_contain_text("^^")
    await button(page, "Retry").click()
    await expect(page.get_by_role("dialog")).to_contain_text("keeps 1 step, and goes on from charge")
    await assert_accessible(page)
    site.bank.is_down = False
    await give_reason(page, "The bank is back", "Retry it")
    await expect(page.locator(".badge")).to_have_text("Completed")
    await expect(panel(page, "Steps")).to_contain_text("Kept from the task that this one retries")

    await page.goto(f"{site.view}#/tasks/{site.keys.waiting}")
    await expect(panel(page, "Waits for")).to_contain_text("A permit from the limit warehouse")
    await button(page, "Cancel task").click()
    await give_reason(page, "Asked for twice", "Cancel it")
    await site.reaches(site.keys.waiting, State.CANCELED)

    await link(page, "Audit").click()
    await button(page, "Export approvals").click()
    async with page.expect_download() as download:
        await give_reason(page, "Quarterly audit", "Download CSV")
    assert '"Refund this order?"' in (await (await download.value).path()).read_text()
    await expect(page.locator("tbody tr")).to_contain_text(["Quarterly audit", "Asked for twice", "The bank is back"])

    await page.goto(f"{site.view}#/tasks/0123abcd")
    await page.get_by_text("Task not found").wait_for()
