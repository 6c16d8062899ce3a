import json
from urllib.parse import quote

import jsonschema
import openapi_spec_validator
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from durabridge import Admission, Host, InvalidInput, State, StaticTokens
from durabridge_control import ControlBridge
from tests.clients import http_client, sse_frames
from tests.shop import add_tasks
from tests.support import ANN, BOB, TOKENS, Caller, served


@pytest.fixture
async def api(site, stack):
    return await stack.enter_async_context(http_client(base_url=f"{site.url}/tasks"))


async def test_a_summary_has_exactly_four_fields(site, api):
    key = await site.start("echo", text="hi")
    view = await site.reaches(key, State.COMPLETED)
    summary = (await api.get(key)).json()
    assert summary.pop("updatedAt").startswith("2027-01-15T08:00:00")
    assert summary == {"taskId": key, "state": "completed", "revision": view.revision}


async def test_a_cancel_is_accepted_and_may_be_repeated(site, api):
    key, done = await site.start("slow"), await site.start("echo", text="")
    for _ in range(2):
        response = await api.post(f"{key}/cancel")
        assert (response.status_code, response.json()) == (202, {"taskId": key, "deliveryPending": False})
        await site.reaches(key, State.CANCELED)
    await site.result(done)
    assert (await api.post(f"{done}/cancel")).status_code == 409


async def test_a_cancel_whose_wake_failed_still_happens(make_app, serve, gate, http):
    class Deaf(Host):
        async def wake(self, key):
            raise ConnectionError

    site = await serve(add_tasks(make_app(host=Deaf, auth=StaticTokens(TOKENS)), gate))
    key = await site.start("slow")
    await gate.reached.wait()
    response = await http.post(f"{site.url}/tasks/{key}/cancel")
    assert (response.status_code, response.json()["deliveryPending"]) == (202, True)
    await site.reaches(key, State.CANCELED)


async def test_events_come_in_bounded_batches_that_resume(site, api):
    @site.app.task
    async def many(ctx):
        await ctx.map("attach", lambda i: ctx.attach(f"a{i}", i), range(300), concurrency=100)

    key = await site.start("many")
    last = (await site.reaches(key, State.COMPLETED)).revision
    first = await api.get(f"{key}/events")
    assert first.headers["content-type"].startswith("text/event-stream")
    assert [frame["id"] for frame in sse_frames(first.text)] == [str(id) for id in range(1, 257)]
    rest = sse_frames((await api.get(f"{key}/events", headers={"Last-Event-ID": "256"})).text)
    assert [frame["id"] for frame in rest] == [str(id) for id in range(257, last + 1)]
    assert (rest[-1]["event"], rest[-1]["data"]["state"]) == ("status", "completed")
    for follow in ("false", "true"):
        ended = await api.get(f"{key}/events?follow={follow}", headers={"Last-Event-ID": str(last)})
        assert (ended.status_code, ended.text) == (200, "")


async def test_a_cursor_must_be_well_formed_and_within_the_retained_events(make_app, serve, http):
    app = make_app(max_events=5, auth=StaticTokens(TOKENS))

    @app.task
    async def job(ctx):
        for i in range(10):
            await ctx.attach(f"a{i}", i)

    site = await serve(app)
    key = await site.start()
    view = await site.reaches(key, State.COMPLETED)
    assert (view.revision, len(view.content.artifacts)) == (13, 10)

    def resume(cursor):
        return http.get(f"{site.url}/tasks/{key}/events", headers={} if cursor is None else {"Last-Event-ID": cursor})

    for malformed in ("", "x", "-1", "+9", "9.0", "1_0", "9, 10", "٩".encode()):
        assert (await resume(malformed)).status_code == 400
    for outside in ("0", "7", "14", "9" * 30):
        response = await resume(outside)
        assert (response.status_code, response.json()["firstEventId"], response.json()["lastEventId"]) == (409, 9, 13)
    for inside in (None, "8"):
        assert [frame["id"] for frame in sse_frames((await resume(inside)).text)] == ["9", "10", "11", "12", "13"]


async def test_following_stays_open_with_keep_alives_until_the_task_ends(make_app, serve, gate, http):
    site = await serve(add_tasks(make_app(keep_alive_seconds=0.01, auth=StaticTokens(TOKENS)), gate))
    key = await site.start("slow")
    text = ""
    async with http.stream("GET", f"{site.url}/tasks/{key}/events?follow=true") as response:
        async for piece in response.aiter_text():
            text += piece
            if ": ping" in text:
                gate.open()
    frames = sse_frames(text)
    assert [int(frame["id"]) for frame in frames] == list(range(1, (await site.get(key)).revision + 1))
    assert "".join(it["data"]["parts"][0]["text"] for it in frames if it["event"] == "artifact") == "Hello, world"


async def test_listing_pages_through_my_own_tasks(site, api):
    keys = []
    for _ in range(3):
        await site.result(key := await site.start("echo", text=""))
        keys.insert(0, key)
    await site.asked(waiting := await site.start("interview"), "name")
    await site.gateway.start(BOB, Admission("echo", {"text": ""}))
    first = (await api.get("", params={"state": "completed", "limit": 2})).json()
    second = (await api.get("", params={"state": "completed", "cursor": first["nextCursor"]})).json()
    assert ([task["taskId"] for task in first["tasks"] + second["tasks"]], second["nextCursor"]) == (keys, None)
    assert [task["taskId"] for task in (await api.get(f"{site.url}/tasks")).json()["tasks"]] == [waiting, *keys]
    for bad, cause in (("limit=0", "limit"), ("state=done", "state"), ("cursor=x", "cursor"), ("stat=x", "stat")):
        response = await api.get(f"?{bad}")
        assert response.status_code == 400
        assert cause in response.json()["error"]


async def test_questions_are_listed_and_answered(site, api):
    key = await site.start("interview")
    await site.asked(key, "name")
    [question] = (await api.get("questions")).json()["questions"]
    assert (question["taskId"], question["id"], question["schema"]) == (key, "name", {"type": "string"})
    assert (await api.post(f"{key}/questions/name", json={"value": "Ann"})).status_code == 204
    await site.asked(key, "age")
    assert (await api.post(f"{key}/questions/name", json={"value": "1"})).status_code == 409
    for bad in ('{"value": "old"}', "{}", '{"value": 1, "declined": true}', '{"value": ', "30", '{"value": NaN}'):
        assert (await api.post(f"{key}/questions/age", content=bad)).status_code == 400
    await api.post(f"{key}/questions/age", json={"value": 30})
    await site.result(key)
    assert (await api.get(f"{key}/view")).json()["result"] == "Ann is 30"


async def test_a_manager_decides_and_the_requester_cannot(site, api):
    key = await site.start("pay", manager=True)
    await site.reaches(key, State.SLEEPING)
    assert (await api.post(f"{key}/questions/large", json={"approved": True})).status_code == 409
    async with http_client("bob-token", base_url=api.base_url) as bob:
        questions = (await bob.get("questions")).json()["questions"]
        assert [it["approval"]["details"] for it in questions] == [{"amount": 5}, {"amount": 500}]
        assert (await bob.get(f"{key}/view")).status_code == 404
        await bob.post(f"{key}/questions/small", json={"approved": True})
        await bob.post(f"{key}/questions/large", json={"approved": False, "reason": "No"})
    assert await site.result(key) == ["paid 5", "bob: No"]


async def test_a_file_goes_up_into_a_task_and_comes_down_never_as_a_page(site, api):
    name, page = 'a/../"b"\r\nSet-Cookie: é.html', b"<script>alert(1)</script>" + bytes(5 * 2**20)
    uploads = [
        await api.post("files", params={"name": name}, content=page, headers={"Content-Type": "text/html"})
        for _ in range(2)
    ]
    assert (uploads[0].status_code, uploads[0].json()) == (201, uploads[1].json())
    id = uploads[0].json()["id"]
    with pytest.raises(InvalidInput, match="no file with the id"):
        await site.gateway.start(BOB, Admission("measure", {"file": id}))
    assert (await api.get(id)).status_code == 404
    assert (await api.post("files", files={"file": b"x"})).status_code == 400

    key = await site.start("measure", file=id)
    assert await site.result(key) == [name, "text/html", len(page)]
    file = (await api.get(f"{key}/view")).json()["artifacts"][0]["parts"][0]
    download = await api.get(site.url + file["url"])
    assert download.content == page
    assert download.headers["content-type"] == "application/octet-stream"
    assert download.headers["content-disposition"] == f"attachment; filename*=UTF-8''{quote(name, safe='')}"
    assert download.headers["x-content-type-options"] == "nosniff"
    assert "set-cookie" not in download.headers
    assert json.loads((await api.get(f"{key}/artifacts/reply")).content)[1] == "text/html"
    assert (await api.get(f"{key}/artifacts/input")).status_code == 404
    assert [task["taskId"] for task in (await api.get("")).json()["tasks"]] == [key]


async def test_the_openapi_document_is_valid_and_describes_the_responses(site, api):
    document = (await api.get("openapi.json")).json()
    openapi_spec_validator.validate(document)
    await site.result(done := await site.start("order", count=1))
    await site.asked(waiting := await site.start("pay"), "small", "large")
    for key in (done, waiting):
        for path in ("/", "/questions", "/{taskId}", "/{taskId}/view"):
            schema = document["paths"][path]["get"]["responses"]["200"]["content"]["application/json"]["schema"]
            jsonschema.validate((await api.get(path.format(taskId=key))).json(), document | schema)


@pytest.mark.parametrize("prefix", ["/v1/jobs/", ""])
async def test_it_can_be_mounted_under_any_prefix(make_app, gate, http, prefix):
    app = add_tasks(make_app(bridges=[ControlBridge(prefix)], auth=StaticTokens(TOKENS)), gate)
    async with app.running() as running, served(Starlette(routes=[Mount("/api", app.asgi())])) as url:
        caller = Caller(running, ANN)
        await caller.result(key := await caller.start("order", count=1))
        base = f"{url}/api{prefix.rstrip('/')}"
        link = (await http.get(f"{base}/{key}/view")).json()["artifacts"][0]["parts"][0]["url"]
        assert (await http.get(url + link)).content == b"\xff\x00"
        assert url + (await http.get(f"{base}/openapi.json")).json()["servers"][0]["url"] == base
