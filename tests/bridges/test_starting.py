"""Starting tasks over the control bridge."""

import asyncio

import jsonschema
import pytest
from pydantic import SecretStr

from durabridge import Context, Host, Identity, Message, Refused, SetupError, StaticTokens
from durabridge.logs import MASK
from durabridge.server.loopback import LOCAL
from durabridge_control import ControlBridge
from tests.clients import http_client
from tests.shop import add_tasks
from tests.support import TOKENS

BOSS = {"Authorization": "Bearer boss-token"}
AUTH = StaticTokens(TOKENS | {"boss-token": Identity("acme", "boss", ("payroll",))})


@pytest.fixture
def store_url(sqlite_url):
    return sqlite_url


@pytest.fixture
def open_shop(make_app, serve, gate, stack):
    async def open_shop(**options):
        app = add_tasks(make_app(**{"auth": AUTH, "bridges": [ControlBridge(start=True)]} | options), gate)

        @app.task(scopes=["payroll"])
        async def salaries() -> None: ...

        @app.task(conversational=True)
        async def talk(ctx: Context, message: Message) -> list[str]:
            files = [f"{it.filename} {await ctx.read(it)}" for it in message.parts if it.kind == "file"]
            return [*await ctx.earlier("said"), await ctx.step("said", lambda: message.text), *files]

        @app.task(conversational=True)
        async def log_in(user: str, password: SecretStr) -> None: ...

        site = await serve(app)
        site.api = await stack.enter_async_context(http_client(base_url=f"{site.url}/tasks"))
        return site

    return open_shop


async def start(site, name, **body):
    response = await site.api.post("", json={"name": name, **body})
    assert response.status_code == 201, response.text
    return response.json()["taskId"]


async def count(site):
    return len((await site.api.get("")).json()["tasks"])


async def test_a_caller_sees_and_starts_only_what_its_scopes_and_the_host_allow(open_shop):
    class Wary(Host):
        async def admit(self, identity, request):
            if request.name == "pay":
                raise Refused("Not today.")
            return await super().admit(identity, request)

    site = await open_shop(host=Wary)
    catalogue, document = [(await site.api.get(path)).json() for path in ("catalogue", "openapi.json")]
    offers = {it["name"]: it for it in catalogue["offers"]}
    assert "salaries" not in offers
    assert (offers["echo"]["description"], offers["echo"]["inputSchema"]["required"]) == ("Say it back.", ["text"])
    assert (offers["talk"]["conversational"], offers["talk"]["messageParameter"]) == (True, "message")
    assert (await site.api.get("catalogue", headers=BOSS)).json()["offers"][-1]["name"] == "salaries"
    jsonschema.validate(catalogue, document | {"$ref": "#/components/schemas/Catalogue"})
    assert document["paths"]["/"]["post"]["operationId"] == "start_task"

    for body, status, reason in (
        ({"name": "salaries"}, 400, "There is no task named 'salaries'"),
        ({"name": "pay"}, 403, "Not today."),
        ({"name": "order", "arguments": {"count": "many"}}, 400, "count"),
        ({"name": "order", "count": 1}, 400, "count: Extra inputs"),
        ({"name": "echo", "arguments": {"text": ""}, "files": ["a"]}, 400, "echo takes no message"),
        ({"name": "talk", "files": ["a"]}, 400, "You have uploaded no file"),
        ({"name": "talk", "arguments": {"message": 5}}, 400, "message"),
    ):
        response = await site.api.post("", json=body)
        assert (response.status_code, reason in response.json()["error"]) == (status, True), response.text
    assert await count(site) == 0
    assert (await site.api.post("", json={"name": "salaries"}, headers=BOSS)).status_code == 201


async def test_a_key_starts_one_task_however_often_it_is_sent(open_shop):
    site = await open_shop()
    for name, parameter in (("echo", "text"), ("talk", "message")):
        body = {"arguments": {parameter: "hi"}, "idempotencyKey": name}
        assert len(set(await asyncio.gather(*(start(site, name, **body) for _ in range(5))))) == 1
        other = await site.api.post("", json=body | {"name": name, "arguments": {parameter: "bye"}})
        assert (other.status_code, "already used" in other.text) == (400, True)
    assert await count(site) == 2


async def test_uploads_and_conversations_reach_the_task_and_only_messages_are_public(open_shop):
    site = await open_shop()
    upload = await site.api.post("files?name=a.txt", content=b"abc", headers={"Content-Type": "text/plain"})
    file = upload.json()["id"]
    assert await site.result(await start(site, "measure", arguments={"file": file})) == ["a.txt", "text/plain", 3]
    await start(site, "talk", arguments={"message": "one"}, conversationId="c")
    assert await site.result(await start(site, "talk", files=[file], conversationId="c")) == ["one", "", "a.txt b'abc'"]

    for name, arguments, shown in (
        ("order", {"count": 987654321}, []),
        ("talk", {"message": "hi"}, [{"kind": "text", "text": "hi"}]),
        ("log_in", {"user": "a", "password": "hunter2"}, [{"kind": "data", "data": {"user": "a", "password": MASK}}]),
    ):
        view = (await site.api.get(f"{await start(site, name, arguments=arguments)}/view")).json()
        assert [part for message in view["messages"] for part in message["parts"]] == shown


async def test_behind_an_authenticator_nothing_starts_until_that_is_allowed(open_shop, monkeypatch):
    site = await open_shop(bridges=["control"])
    for response in (await site.api.get("catalogue"), await site.api.post("", json={"name": "slow"})):
        assert (response.status_code, "DURABRIDGE_CONTROL_START" in response.text) == (403, True)
    monkeypatch.setenv("DURABRIDGE_CONTROL_START", "true")
    await start(await open_shop(bridges=["control"]), "slow")
    site = await open_shop(auth=None, bridges=[ControlBridge(start=False)])
    assert (await site.api.post("", json={"name": "slow"})).status_code == 403
    monkeypatch.setenv("DURABRIDGE_CONTROL_START", "maybe")
    with pytest.raises(SetupError, match="DURABRIDGE_CONTROL_START"):
        await open_shop(bridges=["control"])


async def test_with_no_authenticator_the_pages_of_other_origins_start_nothing(open_shop):
    site = await open_shop(auth=None, bridges=["control"])
    site.identity, neighbour = LOCAL, {"Origin": "http://localhost:3000"}
    for headers, status in (
        ({"Origin": "https://elsewhere.example", "Content-Type": "application/json"}, 403),
        ({"Origin": "null", "Content-Type": "application/json"}, 403),
        # What a browser sends without asking first.
        (neighbour, 400),
        (neighbour | {"Content-Type": "text/plain; x=application/json"}, 400),
    ):
        assert (await site.api.post("", content='{"name": "slow"}', headers=headers)).status_code == status
    asking = await site.api.options("", headers=neighbour | {"Access-Control-Request-Method": "POST"})
    assert "access-control-allow-origin" not in asking.headers
    assert await count(site) == 0
    assert await site.result(await start(site, "echo", arguments={"text": "hi"})) == "hi"
