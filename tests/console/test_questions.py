"""The forms that are made from schemas."""

import asyncio
from contextlib import suppress
from enum import Enum
from typing import Literal

import pytest
from playwright.async_api import expect
from pydantic import BaseModel, Field

from durabridge import Declined, Expired
from tests.console.browsing import button, card

pytestmark = pytest.mark.asyncio(loop_scope="session")


class Speed(Enum):
    SLOW = 1
    FAST = 2**60 + 1


class Address(BaseModel):
    city: str = Field(description="Where it goes.")
    forward_to: "Address | None" = None


class Shipment(BaseModel):
    to: Address
    fragile: bool
    count: int = Field(ge=1)
    weight: float
    speed: Speed
    size: Literal["xs", "s", "m", "l", "xl"] = "m"
    insured: bool | None = None
    note: str | None = "Ring twice"
    floor: int | None
    labels: list[str | int] = []


async def test_a_form_is_made_from_the_schema_and_refusals_show_beside_it(shop, visit):
    site = await shop()

    @site.app.task
    async def ship(ctx) -> str:
        return (await ctx.ask("a/b?c", "Ship what?", Shipment)).model_dump_json()

    await site.asked(key := await site.start("ship"), "a/b?c")
    page = await visit(f"{site.url}/console#/inbox")
    form = card(page, "Ship what?")

    async def is_refused(reason):
        await button(form, "Send").press("Enter")
        await expect(form).to_contain_text(reason)

    await is_refused("City is required.")
    await expect(form.get_by_label("City")).to_be_focused()
    await expect(form.get_by_label("City")).to_have_accessible_description("City is required. Where it goes.")
    await page.keyboard.type("Oslo")
    await form.get_by_label("Forward to").check()
    await form.get_by_label("City").last.fill("Bergen")
    await is_refused("Fragile is required.")
    await form.get_by_role("radio", name="No").check()
    await form.get_by_role("radio", name=str(2**60 + 1)).check()
    await form.get_by_label("Weight").fill("+.5")
    await form.get_by_label("Note").clear()
    await form.get_by_label("Count").fill("1.5")
    await is_refused("Count must be a whole number.")
    await form.get_by_label("Count").fill("00")
    for label in ("a", "7"):
        await button(form, "Add to Labels").click()
        await page.keyboard.type(label)
    await is_refused("Count should be greater than or equal to 1")
    await form.get_by_label("Count").fill(str(2**70 + 3))
    await page.keyboard.press("Enter")
    assert Shipment.model_validate_json(await site.result(key)) == Shipment(
        to=Address(city="Oslo", forward_to=Address(city="Bergen")),
        fragile=False,
        count=2**70 + 3,
        weight=0.5,
        speed=Speed.FAST,
        note=None,
        floor=None,
        labels=["a", 7],
    )


async def test_single_values_json_declining_and_expiry(shop, visit):
    site = await shop()

    @site.app.task
    async def survey(ctx) -> str:
        async def ask(name, type, **options):
            with suppress(Declined):
                return await ctx.ask(name, name, type, **options)
            return "declined"

        asked = ask("Sure?", bool), ask("Any?", int | None), ask("Map?", dict[str, int]), ask("Text?", str)
        return repr(await asyncio.gather(*asked, ask("Soon?", str, timeout=7_200)))

    @site.app.task
    async def hurry(ctx):
        with suppress(Expired):
            await ctx.ask("now", "Now?", timeout=await ctx.receive("seconds", float))

    await site.asked(key := await site.start("survey"), "Sure?", "Any?", "Map?", "Text?", "Soon?")
    page = await visit(f"{site.url}/console#/tasks/{key}")
    await card(page, "Sure?").get_by_label("Yes").check()
    await expect(button(card(page, "Sure?"), "Edit as JSON")).to_have_count(0)
    await card(page, "Map?").get_by_label("Answer").fill(f'{{"n": {2**64 + 1}}}')
    await card(page, "Text?").get_by_label("Answer").fill("draft")
    await button(card(page, "Text?"), "Edit as JSON").click()
    await expect(card(page, "Text?").get_by_label("Answer")).to_have_value('"draft"')
    await card(page, "Text?").get_by_label("Answer").fill('""')
    for prompt in ("Sure?", "Any?", "Map?", "Text?"):
        await button(card(page, prompt), "Send").press("Enter")
        await expect(card(page, prompt)).to_contain_text("Sent")
    await expect(card(page, "Soon?")).to_contain_text("Expires in 2 hours")
    await button(card(page, "Soon?"), "Decline").click()
    assert await site.result(key) == repr([True, None, {"n": 2**64 + 1}, "", "declined"])

    await page.goto(f"{site.url}/console#/tasks/{(key := await site.start('hurry'))}")
    await expect(page.locator(".timeline")).to_contain_text("Sleeping")
    await site.app.send(key, "seconds", 0.05)
    await card(page, "Now?").get_by_text("Expired").wait_for()
    await expect(card(page, "Now?")).to_contain_text("No longer open")
