"""The list of tasks, and a task's page."""

import asyncio
import signal

import pytest
from playwright.async_api import expect

from durabridge import Approval, TaskError
from durabridge.contract import Artifact, Chunk, FilePart
from durabridge.server.loopback import LOCAL
from tests.console import speaker
from tests.console.browsing import button, card, link, panel, set_hidden, shows
from tests.shop import transfer
from tests.support import Caller, Gate

pytestmark = pytest.mark.asyncio(loop_scope="session")

MARKUP = '<img src="http://127.0.0.1:9/x" onerror="alert(1)"></title><script>alert(2)</script> $name &amp;'


async def test_the_list_is_live_and_has_a_filter_and_pages(shop, visit, gate):
    site = await shop()
    await site.run("order", count=1)
    await asyncio.gather(*(site.run("echo", text="") for _ in range(25)))
    await site.streamed(key := await site.start("slow"), "Hello, ")
    page = await visit(f"{site.url}/console")
    names, row = page.locator(".tasks b"), page.get_by_role("link", name=key[-8:])
    await expect(names).to_have_text(["slow"] + ["echo"] * 24)
    await expect(row).to_contain_text("RunningThinking")
    await row.focus()
    gate.open()
    await site.result(key)
    await site.asked(await site.start("interview"), "name")
    await shows(page, page.get_by_role("link", name="interview"))
    await expect(row).to_contain_text("Completed")
    await expect(row).to_be_focused()
    await expect(page).to_have_title("(1) shop")

    await link(page, "Completed").click()
    await link(page, "Older").click()
    await expect(names).to_have_text(["echo", "order"])
    await expect(link(page, "Older")).to_be_hidden()
    await link(page, "Newer").click()
    await expect(names).to_have_text(["slow"] + ["echo"] * 24)
    await row.press("Enter")
    await panel(page, "Details").get_by_role("link").click()
    await expect(names).to_have_text(["slow"])
    await link(page, "Failed").click()
    await expect(page.get_by_text("No tasks here")).to_be_visible()
    await page.goto(f"{site.url}/console#/tasks?cursor=mangled")
    await expect(page.get_by_role("alert")).to_contain_text("cursor is not one")


async def test_a_task_streams_and_can_be_canceled(shop, visit, gate):
    site = await shop()
    await site.streamed(key := await site.start("slow"), "Hello, ")
    page = await visit(f"{site.url}/console#/tasks/{key}")
    await expect(page.locator(".badge")).to_have_text("Running")
    gate.open()
    await expect(page.locator(".badge")).to_have_text("Completed")
    assert await panel(page, "Output").locator(".text").all_inner_texts() == ["Hello, world"]
    await expect(panel(page, "Timeline").get_by_role("listitem").first).to_contain_text("Queued")
    await expect(panel(page, "Timeline").get_by_role("listitem").last).to_contain_text("Completed")
    await expect(panel(page, "Timeline")).to_contain_text("Thinking")
    await expect(button(page, "Cancel task")).to_be_hidden()

    await site.asked(key := await site.start("interview"), "name")
    await page.goto(f"{site.url}/console#/tasks/{key}")
    await button(page, "Cancel task").press("Enter")
    await expect(button(page, "Keep it")).to_be_focused()
    await page.keyboard.press("Enter")
    await card(page, "Your name?").get_by_label("Answer").fill("Ann")
    await page.keyboard.press("Control+Enter")
    await expect(card(page, "Your age?")).to_be_visible()
    await button(page, "Cancel task").click()
    await button(page, "Cancel it").click()
    await expect(page.locator(".badge")).to_have_text("Canceled")
    await expect(card(page, "Your age?")).to_contain_text("No longer open")


async def test_text_is_taken_back_and_never_doubled_when_the_server_is_killed(processes, visit, sqlite_url):
    async with speaker.make_app(sqlite_url).running(worker=False, bridges=False) as running:
        key = await Caller(running, LOCAL).start()
    app = (f"{speaker.__file__}:app", "--store", sqlite_url)
    server = await processes.serve(*app, DURABRIDGE_LEASE_SECONDS="1")
    assert f"{server.url}/console\n" in server.banner
    page = await visit(f"{server.url}/console#/tasks/{key}")
    text = panel(page, "Output").locator(".text")
    await expect(text).to_have_text(["Said: first try"])
    await server.signal(signal.SIGKILL)
    await expect(page.get_by_text("The server cannot be reached.")).to_be_visible()
    await processes.serve(*app, port=server.url.rpartition(":")[2], RELEASED="1")
    await shows(page, page.locator(".badge", has_text="Completed"))
    await expect(text).to_have_text(["Said: second try"])
    await expect(panel(page, "Timeline").get_by_text("Queued")).to_have_count(1)
    await expect(page.get_by_text("The server cannot be reached.")).to_be_hidden()


async def test_a_page_that_missed_events_that_are_no_longer_kept_catches_up(shop, visit, gate):
    site = await shop(limits={"max_events": 5})

    @site.app.task
    async def busy(ctx):
        await ctx.write("One. ")
        await ctx.step("hold", gate)
        await ctx.write("Two.")
        for i in range(10):
            await ctx.attach(f"a{i}", i)

    await site.streamed(key := await site.start("busy"), "One. ")
    page = await visit(f"{site.url}/console")
    held = Gate()

    async def hold(route):
        await held()
        await route.continue_()

    await page.route("**/events?*", hold)
    await page.get_by_text("busy").click()
    await held.reached.wait()
    gate.open()
    await site.result(key)
    held.open()
    await expect(panel(page, "Artifacts").locator("pre")).to_have_text([str(i) for i in range(10)])
    await expect(panel(page, "Output").locator(".text")).to_have_text(["One. Two."])
    await expect(page.get_by_text("Earlier events are not shown.")).to_be_visible()


async def test_streams_leave_connections_free_and_a_hidden_tab_gives_up_its_own(shop, visit, gate):
    site = await shop()
    pages = [await visit(f"{site.url}/console#/tasks/{await site.start('slow')}")]
    requests = []
    pages[0].context.on("request", lambda request: requests.append(request))
    for _ in range(3):
        await expect(panel(pages[-1], "Timeline")).to_contain_text("Thinking")
        async with pages[0].expect_popup() as opened:
            await pages[0].evaluate("void open(location.href)")
        pages.append(await opened.value)
    await expect(panel(pages[3], "Timeline")).to_contain_text("Thinking")
    assert {it.frame.page for it in requests if it.url.endswith("follow=false")} == {pages[3]}
    async with pages[3].expect_request("**/events?follow=true"):
        await set_hidden(pages[0], True)
    gate.open()
    await set_hidden(pages[0], False)
    for page in pages:
        await expect(panel(page, "Output").locator(".text")).to_have_text(["Hello, world"])


async def test_text_stays_text_and_files_are_only_saved(shop, visit):
    site = await shop(name=MARKUP)

    @site.app.task
    async def hostile(ctx):
        await ctx.progress(MARKUP)
        await ctx.write(f"{MARKUP}\n\nid: 99\u2028data: {{}}\u202e")
        await ctx.attach(MARKUP, {MARKUP: [2**70 + 1, 1.0]})
        await ctx.attach("a/b?.html", MARKUP)
        await ctx.action("pay", transfer, 1, "", approval=Approval(MARKUP, {MARKUP: 2**70 + 1}, tool=MARKUP))
        raise TaskError(MARKUP)

    page = await visit(f"{site.url}/console#/tasks/{await site.start('hostile')}")
    await expect(card(page, MARKUP).locator(".details")).to_have_text(f"{MARKUP}{2**70 + 1}")
    await button(page, "Approve").click()
    await expect(page.locator(".status-text[data-state=failed] > :visible")).to_have_text(MARKUP)
    assert await panel(page, "Output").locator(".text").text_content() == f"{MARKUP}\n\nid: 99\u2028data: {{}}\\u202e"
    await expect(panel(page, "Artifacts").locator("pre")).to_contain_text(f"[ {2**70 + 1}, 1.0 ]")
    await expect(page).to_have_title(MARKUP)
    assert await page.locator("main :is(img, script)").count() == 0

    async with page.expect_download() as caught:
        await button(page, "Download a/b?.html").click()
    download = await caught.value
    assert (await download.path()).read_text() == MARKUP
    assert download.suggested_filename.endswith(".html")
    await page.set_viewport_size({"width": 320, "height": 640})
    assert await page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    # An A2A executor may name a file by a URL of its own, which must never be sent the user's credentials.
    async def with_a_foreign_file(route):
        view = await (await route.fetch()).json()
        view["artifacts"][0]["parts"][0]["url"] = foreign
        await route.fulfill(json=view)

    foreign = "//127.0.0.1:9/tasks/x/artifacts/y?file=z"
    await site.result(key := await site.start("order", count=1))
    await page.route("**/view", with_a_foreign_file)
    await page.goto(f"{site.url}/console#/tasks/{key}")
    await expect(panel(page, "Artifacts")).to_contain_text(foreign)
    await expect(panel(page, "Artifacts").locator("a, button")).to_have_count(0)


async def test_a_file_that_is_elsewhere_is_a_link_only_if_it_is_on_the_web(shop, visit):
    site = await shop()

    @site.app.task
    async def report(ctx):
        await ctx.attach("r.pdf", url="https://bank.example@files.example/r.pdf")
        for url in ("javascript:alert(1)", f"/tasks/{ctx.key}/artifacts/r?file=x"):
            await ctx.journal.emit(Chunk(Artifact(url, (FilePart("odd", "a/b", url=url),))))

    page = await visit(f"{site.url}/console#/tasks/{await site.start('report')}")
    await expect(panel(page, "Artifacts").locator(".file")).to_have_count(3)
    only = panel(page, "Artifacts").locator("a, button")
    await expect(only).to_have_text(["Open at files.example"])
    await expect(only).to_have_attribute("rel", "noopener noreferrer")
    await expect(only).to_have_attribute("href", "https://bank.example@files.example/r.pdf")


async def test_it_waits_out_a_busy_server_shows_a_refusal_and_reads_a_padded_reply(shop, visit):
    site = await shop()
    await site.result(key := await site.start("echo", text="hello"))
    statuses = [403, 408, 429]

    async def reluctantly(route):
        if statuses:
            status = statuses.pop(0)
            return await route.fulfill(status=status, json={"error": f"Not now ({status})."})
        return await route.fulfill(body=" \n " + await (await route.fetch()).text(), content_type="application/json")

    page = await visit(f"{site.url}/console")
    # An address that changes while the console starts is opened twice, and the first visit would use up the 403.
    await page.get_by_role("heading", name="Tasks").wait_for()
    await page.route("**/view", reluctantly)
    await page.goto(f"{site.url}/console#/tasks/{key}")
    await expect(page.get_by_text("Not now (403).")).to_be_visible()
    await page.reload()
    await expect(panel(page, "Output")).to_contain_text("hello")
    assert not statuses


async def test_a_slow_reply_that_is_cut_off_does_not_pass_for_a_success(shop, visit):
    def cutting_off(app):
        async def asgi(scope, receive, send):
            if scope["method"] != "POST":
                return await app.asgi()(scope, receive, send)
            await send({"type": "http.response.start", "status": 200})
            await send({"type": "http.response.body", "body": b" " * 2000, "more_body": True})
            return await has_begun.wait()

        return asgi

    has_begun = asyncio.Event()
    site = await shop(around=cutting_off)
    page = await visit(f"{site.url}/console#/tasks/{await site.start('slow')}")
    page.on("response", lambda response: response.request.method == "POST" and has_begun.set())
    await button(page, "Cancel task").click()
    await button(page, "Cancel it").click()
    await expect(page.get_by_role("dialog")).to_contain_text("cannot be reached")
