import asyncio
import json
import random
from urllib.parse import quote

import httpx
import jsonschema
import openapi_spec_validator
import pytest
from starlette.applications import Starlette
from starlette.routing import Mount

from durabridge import Admission, Host, InvalidInput, Refused, State, StaticTokens, Unavailable
from durabridge.contract import Message, TextPart, TooMany
from durabridge.engine.files.blobs import PIECE_BYTES
from durabridge_control import ControlBridge, replies
from durabridge_control.api import ENDPOINTS
from durabridge_control.api.content import Message as MessageBody
from tests.clients import http_client, sse_frames
from tests.shop import add_tasks
from tests.support import ANN, BOB, TOKENS, Caller, Outage, all_keys, eventually, served

on_sqlite = pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)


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


@on_sqlite
async def test_its_urls_follow_the_public_url_and_its_public_pages_name_no_task(make_app, serve, gate, http):
    app = add_tasks(make_app(public_url="https://shop.example/agents/", auth=StaticTokens(TOKENS)), gate)

    @app.task(scopes=["staff"])
    async def payroll():
        pass

    site = await serve(app)
    await site.result(key := await site.start("order", count=1))
    view = (await http.get(f"{site.url}/tasks/{key}/view")).json()
    events = sse_frames((await http.get(f"{site.url}/tasks/{key}/events")).text)
    for artifact in (view["artifacts"][0], next(it["data"] for it in events if it["event"] == "artifact")):
        assert artifact["parts"][0]["url"].startswith(f"/agents/tasks/{key}/artifacts/")
    document, console = [await http.get(site.url + path) for path in ("/tasks/openapi.json", "/console")]
    assert document.json()["servers"] == [{"url": "https://shop.example/agents/tasks"}]
    assert not [it for it in (document.text, console.text) if "payroll" in it or "127.0.0.1" in it]


@on_sqlite
async def test_a_file_that_is_elsewhere_is_marked_so_and_never_redirected_to(site, api):
    @site.app.task
    async def report(ctx):
        await ctx.attach("r.pdf", url="https://files.example/r.pdf")
        await ctx.attach("r.txt", "here")

    await site.result(key := await site.start("report"))
    [there], [here] = [it["parts"] for it in (await api.get(f"{key}/view")).json()["artifacts"]]
    assert (there["url"], there["external"], here["external"]) == ("https://files.example/r.pdf", True, False)
    response = await api.get(f"{key}/artifacts/r.pdf")
    assert (response.status_code, "not kept here" in response.json()["error"]) == (404, True)


@on_sqlite
async def test_a_download_has_its_length_and_one_that_breaks_off_is_not_complete(site, api):
    data = bytes(3 * PIECE_BYTES)
    await site.result(key := await site.start("measure", file=(await api.post("files", content=data)).json()["id"]))
    for method, content in (("GET", data), ("HEAD", b"")):
        response = await api.request(method, f"{key}/artifacts/file")
        assert (response.headers["content-length"], response.content) == (str(len(data)), content)

    records = site.store.records

    async def without_the_last_piece(key, section, name=None):
        if (section, name) == ("files", "2"):
            raise Unavailable
        return await records(key, section, name)

    site.store.records = without_the_last_piece
    with pytest.raises(httpx.RemoteProtocolError):
        await api.get(f"{key}/artifacts/file")
    Outage(site.store, ["records"])
    assert (await api.get(f"{key}/artifacts/file")).status_code == 503


@on_sqlite
async def test_an_upload_reaches_the_store_as_it_arrives_and_goes_if_its_client_does(site, api, gate, caplog):
    async def half():
        yield bytes(2 * PIECE_BYTES)
        await gate()

    async def pieces():
        return [name for key in await all_keys(site.store) for name in await site.store.records(key, "files")]

    async def is_empty():
        return not await all_keys(site.store)

    uploading = asyncio.create_task(api.post("files", content=half()))
    await eventually(pieces)
    uploading.cancel()
    await eventually(is_empty)
    assert "request failed" not in caplog.text


class PolicyIsDown(Unavailable):
    pass


@on_sqlite
async def test_every_error_has_its_class_and_the_document_lists_it(make_app, serve, gate, http):
    errors = []

    class Unsure(Host):
        async def authorize(self, identity, task, operation):
            if errors:
                raise errors[0]
            return True

    site = await serve(add_tasks(make_app(host=Unsure, auth=StaticTokens(TOKENS)), gate))
    await site.asked(key := await site.start("interview"), "name")
    document = (await http.get(f"{site.url}/tasks/openapi.json")).json()

    async def check(path, method, status, retry_after):
        url = f"{site.url}/tasks{path.format(taskId=key, id='name', name='reply')}"
        response = await http.request(method, url, json={"value": "Ann"} if method == "post" else None)
        assert (response.status_code, response.headers.get("retry-after")) == (status, retry_after), path
        described = document["paths"][path][method]["responses"][str(status)]
        assert ("Retry-After" in described.get("headers", {})) == bool(retry_after)
        jsonschema.validate(response.json(), document | described["content"]["application/json"]["schema"])

    for errors[:] in ([Unavailable()], [PolicyIsDown("The policy is down.")]):
        for path, methods in document["paths"].items():
            if path not in ("/files", "/me", "/usage", "/catalogue"):  # which ask the host about no task
                await check(path, min(methods), 503, "1")

    async def fail(key):
        raise errors[0]

    site.supervisor.get = fail
    for errors[:], status, retry_after in (([Refused("No.")], 403, None), ([TooMany("Later.")], 429, "5")):
        await check("/{taskId}", "get", status, retry_after)


ODD_TEXT = [
    "",
    " ",
    "%",
    "%00",
    "%ff%fe",
    "%ED%A0%80",
    "%0d%0a",
    "%2e%2e",
    "a.b",
    "-1",
    "1e999",
    "nan",
    "é",
    "9" * 5000,
]
ODD_JSON = ["NaN", "1e999", "9" * 5000, '"\\ud800"', '"\\u0000"', "null", "true", "[]", '{"\\udc00": 1}', "[" * 60, ""]
ODD_HEADERS = [b"", b"\xff\xfe", b"-1", b"9" * 5000, b"multipart/form-data", b"a/b; charset=\xe9", b"0", b"[::", b"a b"]


def malformed_request(chance, endpoint, keys):
    def text(*right):
        return chance.choice(right if right and chance.random() < 0.7 else ODD_TEXT)

    path = endpoint.path.replace(":path", "")
    path = path.format(taskId=text(*keys), id=text("name", "small"), name=text("reply", "receipt.bin"))
    names = [it.alias for it in endpoint.query.model_fields.values()] if endpoint.query else []
    query = "&".join(f"{chance.choice([*names, *names, text()])}={text()}" for _ in range(chance.randrange(3)))
    fields = chance.sample(["value", "value", "approved", "declined", "reason", "\\ud800"], chance.randrange(1, 3))
    body = ("{" + ",".join(f'"{it}":{chance.choice(ODD_JSON)}' for it in fields) + "}").encode()
    body = chance.choice([body, body, body, body[:-2], chance.randbytes(9), chance.choice(ODD_JSON).encode()])
    header = chance.choice(["Content-Type", "Last-Event-ID", "Accept", "Range", "Host", "traceparent"])
    method = endpoint.method if chance.random() < 0.9 else chance.choice(["HEAD", "PUT", "POST", "OPTIONS"])
    return {
        "method": method,
        "url": f"{path}?{query}",
        "content": body,
        "headers": {header: chance.choice(ODD_HEADERS)},
    }


@on_sqlite
async def test_no_malformed_request_gets_a_500(site, stack):
    transport = httpx.ASGITransport(site.app.asgi())
    api = await stack.enter_async_context(http_client(base_url="http://127.0.0.1/tasks", transport=transport))
    keys = [await site.start("order", count=1), await site.start("interview"), await site.start("pay")]
    await site.result(keys[0])
    await site.asked(keys[1], "name")
    await site.asked(keys[2], "small", "large")
    chance, statuses = random.Random(1), set()
    for endpoint in sorted(ENDPOINTS, key=lambda it: "cancel" in it.path):  # which would close the questions
        for _ in range(60):
            request = malformed_request(chance, endpoint, keys)
            response = await api.request(**request)
            statuses.add(response.status_code)
            assert response.status_code < 500, request
            if response.is_error and request["method"] != "HEAD":
                assert isinstance(response.json()["error"], str), request
    assert {200, 201, 400, 404, 405, 409} <= statuses


@on_sqlite
async def test_a_long_history_is_read_with_turns_for_other_callers(site, api, monkeypatch):
    @site.app.task
    async def talk(ctx):
        for index in range(50):
            await ctx.journal.emit(Message(f"m{index}", "agent", (TextPart("hello"),)))

    await site.result(key := await site.start("talk"))
    made, between_turns = [], []
    monkeypatch.setattr(replies, "TURN_SECONDS", -1)
    monkeypatch.setattr(MessageBody, "of", lambda it, of=MessageBody.of: made.append(it) or of(it))
    reading = asyncio.create_task(api.get(f"{key}/view"))
    while not reading.done():
        between_turns.append(len(made))
        made.clear()
        await asyncio.sleep(0)
    assert (len(reading.result().json()["messages"]), max(between_turns)) == (50, 1)
