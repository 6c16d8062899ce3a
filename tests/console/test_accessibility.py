"""Every page and state of the users' console, under an accessibility checker."""

import pytest

from tests.console.accessibility import assert_accessible, findings

pytestmark = pytest.mark.asyncio(loop_scope="session")

SPOIL = """() => {
  document.querySelector("main").append(document.createElement("input"));
  document.querySelector("h1").style.color = "#222";
}"""


async def test_the_checker_finds_a_missing_label_and_text_that_is_lost_in_the_dark(shop, visit):
    page = await visit(f"{(await shop()).url}/console#/inbox")
    await assert_accessible(page)
    await page.evaluate(SPOIL)
    assert {it.partition(" at ")[0] for it in await findings(page)} == {
        *(f"{width} px, {scheme}: label" for width in (1280, 390) for scheme in ("light", "dark")),
        *(f"{width} px, dark: color-contrast" for width in (1280, 390)),
    }
