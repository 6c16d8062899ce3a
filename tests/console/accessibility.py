"""Runs axe-core on a page. Any test can call `assert_accessible(page)` on whatever the page shows just then."""

from functools import cache

from tests.tools import axe_core

WIDTHS = (1280, 390)
# Only the colours differ in the dark.
RULES_BY_SCHEME = {"light": {}, "dark": {"runOnly": ["color-contrast", "link-in-text-block"]}}

# Axe would fetch the style sheets again, for a rule about locking the screen's orientation.
SERIOUS_FINDINGS = """async (rules) => {
  const { violations } = await axe.run({ ...rules, preload: false, resultTypes: ["violations"] });
  return violations
    .filter((rule) => ["serious", "critical"].includes(rule.impact))
    .flatMap((rule) => rule.nodes.map((node) => `${rule.id} at ${node.target}: ${node.failureSummary}`));
}"""


@cache
def _source():
    return axe_core().read_text()


async def findings(page):
    """The serious and critical ones, at a desktop's and a phone's width and in both colour schemes."""
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(f"() => {{ {_source()} }}")  # the page's policy would refuse a script tag
    found, size = [], page.viewport_size
    for width in WIDTHS:
        await page.set_viewport_size(size | {"width": width})
        for scheme, rules in RULES_BY_SCHEME.items():
            await page.emulate_media(color_scheme=scheme)
            found += [f"{width} px, {scheme}: {it}" for it in await page.evaluate(SERIOUS_FINDINGS, rules)]
    await page.set_viewport_size(size)
    await page.emulate_media(color_scheme="light")
    return found


async def assert_accessible(page):
    found = await findings(page)
    assert not found, "\n".join([page.url, *found])
