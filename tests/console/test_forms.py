"""Refusals, lists, numbers, JSON and drafts in the forms that are made from schemas."""

import json
import re
from datetime import date, time
from decimal import Decimal
from typing import Literal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field, SecretStr, field_validator, model_validator

from durabridge import StaticTokens
from durabridge_control import ControlBridge
from tests.console.accessibility import assert_accessible
from tests.console.browsing import button, card, link, shows, sign_in
from tests.support import TOKENS

pytestmark = pytest.mark.asyncio(loop_scope="session")


class Guest(BaseModel):
    name: str = Field(alias="fullName", title="Name")
    age: int | None = Field(None, gt=0)

    @field_validator("name")
    @classmethod
    def _is_welcome(cls, name):
        if name == "Nobody":
            raise ValueError("We need a real name")
        return name


class Booking(BaseModel):
    leaving: date | None = None
    arriving: time | None = None
    guests: list[Guest]
    deposit: Decimal | None = None
    wishes: list[str] = []
    meals: set[Literal["breakfast", "dinner"]] = set()
    floors: list[int] = [1]
    spot: tuple[float, float] | None = None
    extras: dict[str, int] = {}

    @model_validator(mode="after")
    def _has_a_guest(self):
        if not self.guests:
            raise ValueError("Somebody has to come")
        return self


class Login(BaseModel):
    user: str
    tries: int = 3
    password: SecretStr = SecretStr("open sesame")
    codes: list[str] = Field([], json_schema_extra={"writeOnly": True})


async def asking(site, type):
    @site.app.task
    async def book(ctx) -> str:
        return (await ctx.ask("it", "Details?", type)).model_dump_json(by_alias=True)

    await site.asked(key := await site.start("book"), "it")
    return key


def field(form, label):
    return form.get_by_label(label, exact=True).or_(form.get_by_label(f"{label} optional", exact=True))


async def add(form, label, *texts):
    for text in texts:
        await button(form, f"Add to {label}").click()
        await form.page.keyboard.type(text)


async def send(form):
    await expect(button(form, "Send")).to_be_enabled()
    await button(form, "Send").press("Enter")


async def is_refused(control, text):
    await expect(control).to_have_attribute("aria-invalid", "true")
    await expect(control).to_be_focused()
    fault = control.page.locator(f"#{(await control.get_attribute('aria-describedby')).split()[0]}")
    await expect(fault).to_have_text(text)
    await expect(fault).to_be_in_viewport(ratio=1)


async def test_every_refusal_shows_at_its_field_with_all_values_kept(shop, visit):
    site = await shop()
    key = await asking(site, Booking)
    page = await visit(f"{site.url}/console#/inbox", viewport={"width": 390, "height": 500}, locale="en-US")
    form = card(page, "Details?")
    await field(form, "Leaving").press_sequentially("02302027")
    await send(form)
    await is_refused(field(form, "Leaving"), "Leaving must be a complete date that exists.")
    await button(form, "Edit as JSON").click()  # where it would have been left out
    await is_refused(field(form, "Leaving"), "Leaving must be a complete date that exists.")
    await page.reload()
    await expect(field(form, "Leaving")).to_have_accessible_description(re.compile("could not be kept"))
    await field(form, "Leaving").fill("2027-02-28")
    await expect(field(form, "Leaving")).not_to_have_attribute("aria-invalid", "true")

    await send(form)
    await shows(page, form.get_by_text("Somebody has to come"))
    await is_refused(form.get_by_role("group", name="Answer"), "Somebody has to come")

    await add(form, "Guests", "Ann", "Nobody")
    await field(form, "Arriving").fill("14:")
    await field(form, "Age").last.fill("-5")
    await send(form)
    await is_refused(
        field(form, "Arriving"), "Arriving should be a valid time, as HH:MM or HH:MM:SS on a 24-hour clock."
    )
    await expect(field(form, "Age").last).to_have_accessible_description(
        "Age should be greater than 0. A whole number, above 0."
    )
    await assert_accessible(page)
    await field(form, "Arriving").fill(" 14:30 ")
    await field(form, "Age").last.fill("5")

    await send(form)
    await shows(page, form.get_by_text("We need a real name"))
    await is_refused(field(form, "Name").last, "Name: We need a real name")
    await expect(page.locator(".prompt")).to_have_text(["Details?"])
    await page.reload()
    await expect(field(form, "Name").last).to_have_accessible_description("Name: We need a real name")
    await field(form, "Name").last.fill("Bo")
    await send(form)
    await expect(form.get_by_role("status")).to_have_text("Sent")  # which is all that it ever claims
    assert Booking.model_validate_json(await site.result(key)) == Booking(
        leaving="2027-02-28", arriving="14:30", guests=[{"fullName": "Ann"}, {"fullName": "Bo", "age": 5}]
    )


async def test_lists_decimals_and_edits_made_as_json(shop, visit):
    site = await shop()
    key = await asking(site, Booking)
    page = await visit(f"{site.url}/console#/tasks/{key}")
    form = card(page, "Details?")
    await add(form, "Wishes", "Sea view", "Noise", 'A "quiet", warm room')
    await button(form, "Remove Wishes 2").click()
    await expect(field(form, "Wishes 2")).to_have_value('A "quiet", warm room')
    await add(form, "Meals", "d")
    await add(form, "Floors", "+5")
    await field(form, "Deposit").fill("1,000.12345678901234567890")

    await button(form, "Edit as JSON").click()
    box = field(form, "Answer")
    value = json.loads(await box.input_value()) | {"guests": [{"fullName": "Åse"}], "spot": [1.5, -2]}
    for text, reason in (
        (json.dumps(value | {"pets": 2}), "The form cannot show what is at pets."),
        (json.dumps(value | {"leaving": "2027-02-30"}), "The form cannot show what is at leaving."),
        ("{oops", "Answer is not JSON"),
    ):
        await box.fill(text)
        await button(form, "Back to the form").click()
        await expect(form).to_contain_text(reason)
    await page.reload()
    await expect(box).to_have_value("{oops")
    await box.fill(json.dumps(value | {"extras": {"cot": "one"}}))
    await button(form, "Back to the form").click()
    await expect(field(form, "Name")).to_have_value("Åse")
    await send(form)
    await is_refused(field(form, "Extras"), "Extras at cot should be a valid integer.")
    await field(form, "Extras").fill(f'{{"cot": {2**70 + 1}}}')
    await send(form)
    assert json.loads(await site.result(key)) == {
        "leaving": None,
        "arriving": None,
        "guests": [{"fullName": "Åse", "age": None}],
        "deposit": "1000.12345678901234567890",
        "wishes": ["Sea view", 'A "quiet", warm room'],
        "meals": ["dinner"],
        "floors": [1, 5],
        "spot": [1.5, -2],
        "extras": {"cot": 2**70 + 1},
    }


async def test_numbers_are_read_as_people_type_them(shop, visit):
    page = await visit(f"{(await shop()).url}/console")
    read = """async ([texts, isWhole]) => {
        const { jsonNumber } = await import("./console/numbers.js");
        return texts.map((it) => { try { return jsonNumber(it, isWhole) } catch (error) { return error.message } });
    }"""
    no_number, not_whole = "must be a number, such as 12.5.", "must be a whole number."
    numbers = dict.fromkeys(["1,000.5", "1.000,5", " 1 000,5 ", "1\u202f000.5", "1'000.5", "+01000.5"], "1000.5")
    numbers |= {"\u22125": "-5", "\uff11\uff12": "12", "0,125": "0.125", "1.000": "1.000", "5.": "5", "1e-3": "1e-3"}
    numbers |= dict.fromkeys(["-", ".", "1e", "1 2", "1,2,3", "10\u00b2", "$5", "NaN", "1,000,5"], no_number)
    numbers |= {"1,000": "could be 1000 or 1.000. Write it as one of those."}
    whole = {"1,000": "1000", "1.000.000": "1000000", "007": "7", "1.000": not_whole, "1,5": not_whole}
    for cases, is_whole in ((numbers, False), (whole, True)):
        assert await page.evaluate(read, [list(cases), is_whole]) == list(cases.values())


async def test_a_draft_is_kept_for_its_user_alone_and_without_secrets(shop, visit):
    site = await shop(auth=StaticTokens(TOKENS), bridges=[ControlBridge(start=True)])

    @site.app.task
    async def log_in(login: Login):
        pass

    key = await asking(site, Login)
    page = await visit(f"{site.url}/console#/inbox", "ann-token")
    form = card(page, "Details?")
    await field(form, "User").fill("ann")
    await field(form, "Tries").fill("1x")
    await expect(field(form, "Password")).to_be_empty()  # and not the asterisks that are its default in the schema
    await field(form, "Password").fill("hunter2")
    await add(form, "Codes", "9876")
    for secret in ("Password", "Codes 1"):
        await expect(field(form, secret)).to_have_attribute("type", "password")
    await expect(button(form, "Edit as JSON")).to_have_count(0)
    stored = await page.evaluate("JSON.stringify([sessionStorage, localStorage])")
    assert ("1x" in stored, "hunter2" in stored, "9876" in stored) == (True, False, False)

    async def has_the_draft():
        await expect(field(form, "User")).to_have_value("ann")
        await expect(field(form, "Tries")).to_have_value("1x")
        await expect(field(form, "Password")).to_be_empty()

    await link(form, "Task: book").click()
    await expect(page).to_have_url(f"{site.url}/console#/tasks/{key}")
    await has_the_draft()
    await page.reload()
    await has_the_draft()

    async def signs_in_again(token, name):
        await page.route("**/tasks/questions?*", lambda route: route.fulfill(status=401), times=1)
        await shows(page, page.get_by_text("Sign in again."))
        await sign_in(page, token)
        await expect(page.get_by_text(f"Signed in as {name}")).to_be_visible()

    await signs_in_again("ann-token", "ann")
    await has_the_draft()

    # Two users never have the same question, and they do have the same form to start a task.
    await page.goto(f"{site.url}/console#/start/log_in")
    start = page.get_by_role("form", name="Start")
    await field(start, "User").fill("mine")
    await signs_in_again("bob-token", "bob")
    await page.goto(f"{site.url}/console#/start/log_in")
    await expect(field(start, "User")).to_be_empty()
