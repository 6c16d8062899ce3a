"""What keeps a busy server quick: refusing what it has no room for, and not rendering a task twice."""

import asyncio

from durabridge import Host, StaticTokens, Unavailable
from tests.clients import a2a_rpc, http_client, mcp_rpc, message
from tests.support import TOKENS


def add_interview(app):
    @app.task
    async def interview(ctx) -> str:
        return await ctx.ask("name", "Your name?")

    return app


async def test_admissions_over_the_limit_are_refused_with_a_retry_hint_and_reads_go_on(make_app, serve, http, gate):
    class Slow(Host):
        async def admit(self, identity, request):
            await gate()
            return await super().admit(identity, request)

    site = await serve(add_interview(make_app(host=Slow, max_admissions=1)))
    first = asyncio.create_task(site.start())
    await gate.reached.wait()
    error = (await a2a_rpc(http, site.url, "SendMessage", {"message": message({})})).json()["error"]
    assert "max_admissions" in error["message"]
    assert error["data"][0]["metadata"] == {"retryable": "true", "retryAfterSeconds": "5"}
    error = (await mcp_rpc(http, site.url, "tools/call", {"name": "interview"})).json()["error"]
    assert error["data"] == {"retryable": True, "retryAfterSeconds": 5, "refused": True}
    assert (await http.get(f"{site.url}/tasks")).json()["tasks"] == []
    gate.open()
    assert await first != await site.start()


async def test_a_refusal_at_a_limit_is_not_logged_and_no_other_can_pass_for_one(make_app, serve, http, caplog):
    class Failing(Host):
        async def admit(self, identity, request):
            if request.idempotency_key == "fail":
                raise Unavailable("No disk (max_admissions).")
            return await super().admit(identity, request)

    site = await serve(add_interview(make_app(host=Failing, max_unfinished_tasks=1)))
    await a2a_rpc(http, site.url, "SendMessage", {"message": message({})})
    for method in ("SendMessage", "SendStreamingMessage"):
        assert "max_unfinished_tasks" in (await a2a_rpc(http, site.url, method, {"message": message({})})).text
    for method in ("message:send", "message:stream"):
        url, body = f"{site.url}/a2a/{method}", {"message": message({})}
        assert "max_unfinished_tasks" in (await http.post(url, json=body, headers={"A2A-Version": "1.0"})).text
    assert "max_unfinished_tasks" not in caplog.text
    await a2a_rpc(http, site.url, "SendStreamingMessage", {"message": message({}) | {"messageId": "fail"}})
    assert "No disk" in caplog.text


async def test_repeated_polls_show_each_change_and_are_authorized_each_time(make_app, serve, http):
    class Revocable(Host):
        allows = True

        async def authorize(self, identity, task, operation):
            return self.allows

    async def poll(client=http):
        first, *others = [(await a2a_rpc(client, site.url, "GetTask", {"id": key})).json() for _ in range(4)]
        assert others == [first] * 3
        return first["result"]["status"]["state"] if "result" in first else first["error"]["code"]

    site = await serve(add_interview(make_app(host=Revocable, auth=StaticTokens(TOKENS))))
    await site.asked(key := await site.start(), "name")
    assert await poll() == "TASK_STATE_INPUT_REQUIRED"
    await site.answer(key, "name", 'Änn "A"')
    await site.result(key)
    assert await poll() == "TASK_STATE_COMPLETED"
    async with http_client("bob-token") as other:
        assert await poll(other) == -32001
    Revocable.allows = False
    assert await poll() == -32001
