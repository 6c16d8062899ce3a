"""The inbox, approvals, and who is signed in to decide them."""

import json
import time
from contextlib import suppress

import pytest
from playwright.async_api import expect

from durabridge import Approval, Denied, Identity, JWTAuth, State, StaticTokens
from durabridge.contract import Answer
from tests.console.accessibility import assert_accessible
from tests.console.browsing import button, card, link, panel, shows, sign_in
from tests.issuer import AUDIENCE, ISSUER, Issuer, ec_key
from tests.support import BOB, TOKENS, Caller, Gate, eventually

pytestmark = pytest.mark.asyncio(loop_scope="session")

CY = Identity("acme", "cy")
PEOPLE = TOKENS | {"cy-token": CY}


@pytest.fixture
def desk(shop):
    """A shop whose refunds Bob or Cy approves. `refund` gives the notice of one, once it can be decided."""

    async def start(**options):
        site, notices = await shop(**{"auth": StaticTokens(PEOPLE)} | options), {}

        async def notify(notice):
            notices[notice.prompt] = notice

        @site.app.task
        async def refund(ctx, order: str, timeout: float | None = None) -> str:
            details = {"cents": 2**64 + 1}
            approval = Approval(f"Refund {order}?", details, approvers=["bob", "cy"], notify=notify, timeout=timeout)
            with suppress(Denied):
                await ctx.approve("refund", approval)
                return "paid"
            return "denied"

        async def ask(order, by=site):
            await by.start("refund", order=order)
            return await eventually(lambda: notices.get(f"Refund {order}?"))

        async def decide(notice, approved, reason=""):
            assert await site.gateway.answer(
                CY, notice.key, {notice.id: Answer({"approved": approved, "reason": reason})}
            )

        site.refund, site.decide = ask, decide
        return site

    return start


def status(page, order):
    return card(page, f"Refund {order}?").get_by_role("status")


async def test_a_refresh_wipes_nothing_and_moves_no_button(shop, visit):
    site = await shop()
    await site.asked(key := await site.start("pay"), "small", "large")
    page = await visit(f"{site.url}/console#/inbox", viewport={"width": 390, "height": 900})
    small, large = card(page, "Pay 5?"), card(page, "Pay 500?")
    await expect(link(large, "Task: pay")).to_be_visible()
    await expect(page.get_by_text("Signed in as")).to_be_hidden()
    await large.get_by_label("Reason").fill("Too mu")
    places = [await button(it, "Approve").bounding_box() for it in (small, large)]

    await site.answer(key, "small", {"approved": True, "reason": "A long reason. " * 20})
    await site.asked(await site.start("interview"), "name")
    await shows(page, card(page, "Your name?"))
    await expect(small.get_by_role("status")).to_have_text("Approved by you")
    await expect(button(small, "Approve")).to_be_disabled()
    assert [await button(it, "Approve").bounding_box() for it in (small, large)] == places
    await page.route("**/tasks/questions?*", lambda route: route.abort())  # so that the page's list stays stale
    await page.keyboard.type("ch\n")
    await button(large, "Deny").dblclick()
    assert await site.result(key) == ["paid 5", "local: Too much"]
    await expect(large.get_by_role("status")).to_have_text("Denied by you")
    assert await button(large, "Approve").bounding_box() == places[1]
    await button(page, "Clear closed").click()
    await expect(page.locator(".prompt")).to_have_text(["Your name?"])

    await page.goto(f"{site.url}/console#/tasks/{key}")
    await expect(panel(page, "Approvals").get_by_role("listitem")).to_contain_text(["Pay", "Pay"])
    await expect(panel(page, "Approvals").get_by_role("listitem").filter(has_text="500")).to_contain_text("Too much")


async def test_approvers_see_who_asks_and_what_was_decided(desk, visit):
    site = await desk()
    page = await visit(f"{site.url}/console", "bob-token")
    await expect(page.get_by_role("heading", name="Tasks", exact=True)).to_be_visible()
    await expect(page.get_by_role("banner")).to_contain_text("Signed in as bob")

    notices = {order: await site.refund(order) for order in ("lost", "raced", "others", "canceled")}
    await site.refund("dee's", by=Caller(site.running, Identity("acme", "dee")))
    await page.goto(f"{site.url}/console")
    await expect(page.get_by_role("heading", name="Inbox")).to_be_visible()
    await expect(card(page, "Refund lost?")).to_contain_text("Asked by ann")
    await expect(card(page, "Refund dee's?")).to_contain_text("Asked by dee")

    async def lose_the_reply(route):
        await route.fetch()
        await route.abort()

    await page.route("**/tasks/questions?*", lambda route: route.abort())  # so that only the click can find out
    await page.route(f"**/{notices['lost'].key}/questions/refund", lose_the_reply)
    await button(card(page, "Refund lost?"), "Approve").click()
    await expect(status(page, "lost")).to_have_text("Approved by you")
    await site.decide(notices["raced"], approved=True)
    await button(card(page, "Refund raced?"), "Deny").click()
    await expect(status(page, "raced")).to_have_text("Approved by cy")
    await page.route("**/questions/refund", lambda route: route.abort())
    await button(card(page, "Refund dee's?"), "Approve").click()
    await expect(status(page, "dee's")).to_have_text("Not confirmed. Try again.")

    await site.decide(notices["others"], approved=False, reason="Sent twice")
    await site.cancel(notices["canceled"].key)
    await page.unroute_all()
    await page.reload()
    outcomes = {"lost": "Approved by you", "raced": "Approved by cy", "others": "Denied by cy", "canceled": "Withdrawn"}
    for order, outcome in outcomes.items():
        await expect(status(page, order)).to_have_text(outcome)
    await expect(card(page, "Refund others?").get_by_label("Reason")).to_have_value("Sent twice")
    await expect(card(page, "Refund lost?")).to_contain_text(str(2**64 + 1))
    await assert_accessible(page)

    # The link that `notify` can send shows the approval, and nothing else of the task.
    await page.goto(f"{site.url}/console#/tasks/{notices['others'].key}")
    await expect(page.locator(".prompt")).to_have_text(["Refund others?"])
    await expect(card(page, "Refund others?")).to_contain_text("Denied by cySent twice")
    await expect(page.get_by_role("region")).to_have_count(0)
    await page.goto(f"{site.url}/console#/tasks/{await site.start('refund', order='late', timeout=0.2)}")
    await expect(status(page, "late")).to_have_text("Expired")
    await page.goto(f"{site.url}/console#/tasks/{(notice := await site.refund('new')).key}")
    await button(card(page, "Refund new?"), "Approve").click()
    assert await site.result(notice.key) == "paid"


@pytest.mark.parametrize("is_slow", [False, True], ids=["quick", "slow"])
async def test_the_same_keys_decide_the_same_whenever_the_replies_come(desk, visit, is_slow):
    site = await desk()
    last, taken, second = [await site.refund(it) for it in ("last", "taken", "second")]
    bob = Caller(site.running, BOB)
    await bob.asked(own := await bob.start("pay"), "small", "large")
    await bob.answer(own, "small", {"approved": True})
    await bob.asked(asking := await bob.start("interview"), "name")
    first = await site.refund("first")
    page = await visit(f"{site.url}/console#/inbox", "bob-token")
    prompts = ["Refund first?", "Your name?", "Pay 500?", "Refund second?", "Refund taken?", "Refund last?"]
    await expect(page.locator(".prompt")).to_have_text(prompts)
    replies = Gate()

    async def hold(route):
        await replies()
        await route.continue_()

    async def press(tabs, prompt, outcome):
        for _ in range(tabs):
            await page.keyboard.press("Tab")
        await page.keyboard.press("Enter")
        if not is_slow:
            await expect(card(page, prompt).get_by_role("status")).to_have_text(outcome)

    if is_slow:
        await page.route("**/tasks/**", hold)
    await site.decide(taken, approved=False)
    await bob.answer(asking, "name", "Bob")
    if not is_slow:
        await shows(page, status(page, "taken").get_by_text("Denied by cy"))
        await expect(card(page, "Your name?")).to_contain_text("No longer open")
    # From the heading. An approval has a link, the reason, Approve and Deny, and the question has five stops.
    await press(1 + 3, "Refund first?", "Approved by you")
    await press(1 + 5 + 4, "Pay 500?", "Denied by you")
    await press(4, "Refund second?", "Denied by you")
    await press(4 + 4, "Refund last?", "Denied by you")
    replies.open()
    assert [await site.result(it.key) for it in (first, second, last)] == ["paid", "denied", "denied"]
    assert await bob.result(own) == ["paid 5", "bob: "]
    await expect(status(page, "last")).to_have_text("Denied by you")
    await expect(button(card(page, "Refund last?"), "Deny")).to_be_focused()


async def test_keys_that_began_before_a_card_came_or_the_focus_moved_decide_nothing(desk, visit):
    site = await desk()
    await site.refund("one")
    bob = Caller(site.running, BOB)

    @site.app.task
    async def count(ctx):
        await ctx.ask("n", "How many?", {"type": "integer", "multipleOf": 7})

    await bob.asked(await bob.start("count"), "n")
    page = await visit(f"{site.url}/console#/tasks", "bob-token")
    await expect(page).to_have_title("(2) shop")
    await page.clock.install()
    await page.clock.pause_at(time.time() + 60)
    approve = button(card(page, "Refund one?"), "Approve")

    async def is_ignored_until_the_keys_pause():
        for _ in range(3):
            await page.clock.run_for(400)
            await page.keyboard.press("Tab")
        await approve.press("Enter")
        assert await status(page, "one").text_content() == ""
        await page.clock.run_for(600)
        await expect(approve).to_be_enabled()

    await page.keyboard.press("Tab")
    await page.goto(f"{site.url}/console#/inbox")
    await expect(approve).to_be_disabled()
    await is_ignored_until_the_keys_pause()

    await card(page, "How many?").get_by_label("Answer").fill("3")
    await button(card(page, "How many?"), "Send").press("Enter")
    await expect(card(page, "How many?").get_by_label("Answer")).to_be_focused()
    await is_ignored_until_the_keys_pause()


async def test_a_long_inbox_comes_in_pages_and_its_cards_close(desk, visit):
    site = await desk()
    notices = [await site.refund(str(it)) for it in range(53)]
    page = await visit(f"{site.url}/console#/inbox", "bob-token")
    await expect(page.locator(".prompt")).to_have_count(50)
    await expect(page).to_have_title("(50+) shop")

    # The newest pushes number 3 off the first page, where it is still open.
    await site.refund("newest")
    await shows(page, card(page, "Refund newest?"))
    await site.decide(notices[30], approved=True)
    await site.refund("newer still")
    await shows(page, status(page, "30").get_by_text("Approved by cy"))
    await expect(button(card(page, "Refund 3?"), "Approve")).to_be_enabled()
    await site.decide(notices[3], approved=False)
    await shows(page, status(page, "3").get_by_text("Denied by cy"))

    await button(page, "Show more").click()
    await expect(page.locator(".prompt")).to_have_count(55)
    await expect(button(page, "Show more")).to_be_hidden()


async def test_a_jwt_expires_and_its_user_comes_back_but_nobody_else_does(desk, visit):
    issuer = Issuer({"one": (key := ec_key())})
    site = await desk(
        auth=JWTAuth(issuer=ISSUER, audience=AUDIENCE, key=key.public_key(), tenant_claim="org", leeway=0)
    )
    notice = await site.refund("MARKER")
    page = await visit(address := f"{site.url}/console#/tasks/{notice.key}")
    reason = card(page, "Refund MARKER?").get_by_label("Reason")

    async def lapse():
        """The token in use gives way to one that has a second left, so that no step before has to hurry."""
        token = issuer.token(sub="bob", exp=int(time.time()) + 2)
        swap = "([key, it]) => sessionStorage.setItem(key, it)"
        await page.evaluate(swap, [f"durabridge {site.url}/tasks", json.dumps({"Authorization": f"Bearer {token}"})])
        await page.reload()
        await expect(page.get_by_text("no longer valid")).to_be_visible()
        content = await page.content()
        assert ("MARKER" in content, "bob" in content) == (False, False)

    await sign_in(page, issuer.token(sub="bob"))
    await reason.fill("MARKER reason")
    await lapse()
    await sign_in(page, issuer.token(sub="bob"))
    await expect(reason).to_have_value("MARKER reason")
    assert page.url == address

    await page.goto(f"{site.url}/console#/inbox")
    await expect(reason).to_be_visible()
    await page.evaluate("history.replaceState(null, '', '#/inbox?MARKER')")
    await lapse()
    await sign_in(page, issuer.token(sub="bob", org="globex"))
    await expect(page.get_by_role("heading", name="Tasks", exact=True)).to_be_visible()
    await link(page, "Inbox").click()
    await expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    assert "MARKER" not in await page.content() + await page.evaluate("JSON.stringify(sessionStorage)")
    await page.go_back()
    assert "MARKER" not in page.url
    await site.reaches(notice.key, State.SLEEPING)
