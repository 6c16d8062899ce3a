"""Where the console is served, and who gets in."""

import json
import time
from dataclasses import replace

import httpx
import pytest
from playwright.async_api import expect

from durabridge import AnyOf, ApiKeys, SetupError, StaticTokens
from durabridge_control import ControlBridge
from tests.console.browsing import button, card, link, panel, shows, sign_in
from tests.support import ANN, BOB, TOKENS, Caller

pytestmark = pytest.mark.asyncio(loop_scope="session")


async def test_the_files_are_public_and_under_a_strict_policy(shop):
    site = await shop(auth=StaticTokens(TOKENS))
    async with httpx.AsyncClient(base_url=site.url) as http:
        for path, media_type in (("", "text/html"), ("/", "text/html"), ("/main.js", "text/javascript")):
            response = await http.get(f"/console{path}")
            assert response.headers["content-type"] == f"{media_type}; charset=utf-8"
            policy = dict(it.split(" ", 1) for it in response.headers["content-security-policy"].split("; "))
            assert set(policy.values()) == {"'none'", "'self'", "'script'"}
            assert policy["default-src"] == policy["frame-ancestors"] == policy["trusted-types"] == "'none'"
            assert policy["require-trusted-types-for"] == "'script'"
            again = await http.get(f"/console{path}", headers={"If-None-Match": response.headers["etag"]})
            assert again.status_code == 304
        for path in ("index.html", "..%2Fconsole.py", "%2E%2E", "nothing.js"):
            assert (await http.get(f"/console/{path}")).status_code == 404


async def test_it_can_be_turned_off_and_must_be_for_the_api_to_take_its_path(shop):
    with pytest.raises(SetupError, match="another prefix, or console=False"):
        await shop(bridges=[ControlBridge("/console")])
    site = await shop(bridges=[ControlBridge(console=False)])
    async with httpx.AsyncClient(base_url=site.url) as http:
        for path in ("/console", "/console/main.js"):
            response = await http.get(path)
            assert (response.status_code, "Console" in response.text) == (404, False)


async def test_signing_in_and_out(shop, visit):
    site = await shop(auth=AnyOf(StaticTokens(TOKENS), ApiKeys({"bob-key": BOB})))
    key = await site.start("echo", text="Ann's own")
    await Caller(site.running, BOB).start("order", count=1)
    page = await visit(f"{site.url}/console#/tasks/{key}")
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    for wrong, cause in (("", "Enter your"), ("añn", "ASCII"), ("bob-key", "does not accept")):
        await sign_in(page, wrong)
        await expect(page.get_by_role("alert")).to_contain_text(cause)
    await sign_in(page, "ann-token")
    await expect(panel(page, "Output")).to_contain_text("Ann's own")
    await page.reload()
    await expect(panel(page, "Output")).to_contain_text("Ann's own")
    assert "ann-token" not in json.dumps([urls, page.url, await page.context.storage_state()])

    await button(page, "Sign out").click()
    assert "Ann's own" not in await page.content()
    assert await page.evaluate("sessionStorage.length") == 0
    await page.get_by_label("Sign in with").select_option("API key (X-API-Key)")
    await page.goto(f"{site.url}/console#/tasks/{key}")
    await sign_in(page, "bob-key")
    await expect(page.get_by_text("Task not found")).to_be_visible()
    await link(page, "Tasks").click()
    await expect(page.locator(".tasks b")).to_have_text(["order"])


async def test_a_token_that_expires_during_a_stream_returns_to_sign_in_and_then_to_the_task(shop, visit):
    identities = {"old": ANN, "new": ANN}

    async def authenticate(credentials, audience):
        return identities.get(credentials.token)

    site = await shop(auth=authenticate)
    page = await visit(f"{site.url}/console#/tasks/{await site.start('slow')}", "old")
    await expect(panel(page, "Output")).to_contain_text("Hello,")
    identities["old"] = replace(ANN, expires_at=time.time())
    await expect(page.get_by_text("no longer valid")).to_be_visible()
    assert "Hello" not in await page.content()
    await sign_in(page, "new")
    await expect(panel(page, "Output")).to_contain_text("Hello,")


def behind_a_proxy(app):
    """Strips a prefix without a word, and says who the user is."""

    async def proxy(scope, receive, send):
        assert scope["path"].startswith("/agents/")
        headers = [*scope["headers"], (b"x-api-key", b"from-proxy")]
        await app.asgi()({**scope, "path": scope["path"].removeprefix("/agents"), "headers": headers}, receive, send)

    return proxy


@pytest.mark.parametrize(
    "options",
    [
        {"around": lambda app: app.asgi("/agents"), "bridges": [ControlBridge("")]},
        {"around": behind_a_proxy, "auth": ApiKeys({"from-proxy": ANN}), "public_url": "https://shop.example/agents/"},
    ],
    ids=["mounted", "proxied"],
)
async def test_it_works_under_a_prefix_with_or_without_a_slash(shop, visit, options):
    site = await shop(**options)
    await site.result(key := await site.start("order", count=1))
    await site.asked(await site.start("interview"), "name")
    page = await visit(f"{site.url}/agents/console#/inbox")
    await shows(page, card(page, "Your name?"))
    await expect(button(page, "Sign out")).to_be_hidden()
    await page.goto(f"{site.url}/agents/console/#/tasks")
    await page.get_by_text(key[-8:]).click()
    async with page.expect_download() as download:
        await button(page, "Download receipt.bin").click()
    assert (await (await download.value).path()).read_bytes() == b"\xff\x00"
