"""Browsers, and pages in them that are watched for anything the console must never do."""

import os
import shutil
from contextlib import asynccontextmanager

from playwright.async_api import async_playwright, expect

from tests.support import PATIENCE
from tests.tools import unavailable

# The address bar's pop-ups cost more to start than the console does. Naming any feature replaces Playwright's own
# list, so the ones that would call out to the network are named again.
UNUSED = (
    "WebUIOmniboxPopup,WebUIOmniboxAimPopup,WebUIOmniboxFullPopup,AimEnabled,LensOverlay,PaintHolding,Translate,"
    "HttpsUpgrades,MediaRouter,OptimizationHints,NetworkTimeServiceQuerying,PreconnectToSearch,"
    "AutofillServerCommunication,DestroyProfileOnBrowserClose,SpareRendererForSitePerProcess"
)
FLAGS = ["--disable-gpu", "--disable-quic", f"--disable-features={UNUSED}"]
# Playwright turns off most of what Firefox does by itself. With no name lookups, the rest cannot leave the machine.
QUIET_FIREFOX = {
    "network.dns.disabled": True,
    "network.proxy.type": 0,
    "network.trr.mode": 5,
    "network.captive-portal-service.enabled": False,
    "app.update.enabled": False,
    "app.normandy.enabled": False,
    "toolkit.telemetry.enabled": False,
    "toolkit.telemetry.unified": False,
    "extensions.systemAddon.update.enabled": False,
    "browser.region.network.url": "",
    "dom.push.connection.enabled": False,
    "dom.ipc.processPrelaunch.enabled": False,
    "services.settings.server": "data:,#remote-settings-dummy/v1",
}
REPORT_VIOLATIONS = """
addEventListener("securitypolicyviolation", (it) => console.error(`Violated ${it.violatedDirective}: ${it.sample}`))
"""


def chromium():
    return _launched("chromium", ["chromium", "chromium-browser"], args=FLAGS)


def firefox():
    """A stock Firefox, which Playwright drives over WebDriver BiDi."""
    env = os.environ | {"MOZ_REMOTE_SETTINGS_DEVTOOLS": "1"}  # or else it ignores the setting for that server
    options = {"channel": "moz-firefox", "firefox_user_prefs": QUIET_FIREFOX, "env": env}
    return _launched("firefox", ["firefox-esr", "firefox"], **options)


@asynccontextmanager
async def _launched(kind, programs, **options):
    path = next(filter(None, map(shutil.which, programs)), None)
    if not path:
        unavailable(f"{kind} is not on PATH")
    expect.set_options(timeout=PATIENCE * 1000)
    async with async_playwright() as playwright:
        browser = await playwright[kind].launch(executable_path=path, **options)
        yield browser
        await browser.close()


@asynccontextmanager
async def watched(browser, origin, **options):
    """A browser profile of its own. Fails on a page error, a policy violation or a request to another origin."""
    context = await browser.new_context(**options)
    faults = []

    def on_message(message):
        # Chromium logs every refused or broken request, and tests cause those on purpose.
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    def on_request(request):
        if not request.url.removeprefix("blob:").startswith(f"{origin}/"):
            faults.append(f"Requested {request.url}")

    context.on("console", on_message)
    context.on("request", on_request)
    context.on("weberror", lambda it: faults.append(it.error.stack or it.error.message))
    await context.add_init_script(REPORT_VIOLATIONS)
    try:
        yield context
    finally:
        await context.close()
    assert not faults


async def sign_in(page, secret):
    await page.locator("input[type=password]").fill(secret)
    await page.keyboard.press("Enter")


async def set_hidden(page, hidden):
    """A headless browser takes every tab to be visible."""
    await page.evaluate("value => { Object.defineProperty(document, 'hidden', {value, configurable: true}) }", hidden)
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")


async def shows(page, locator):
    """Waits for something that comes by polling. The console reads at once when its tab is shown, which saves time."""
    await page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    await locator.wait_for()


def card(page, prompt):
    return page.get_by_role("form", name=prompt, exact=True)


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


def link(within, name):
    return within.get_by_role("link", name=name, exact=True)


def panel(page, name):
    return page.get_by_role("region", name=name)
