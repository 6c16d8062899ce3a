"""What owners and operators see of usage."""

import pytest

from durabridge import Budget, Identity, StaticTokens, spend
from tests.clients import a2a_client, bearer, mcp_client, send
from tests.operate.conftest import on_sqlite
from tests.support import TOKENS

pytestmark = on_sqlite


@pytest.fixture
async def site(make_app, serve):
    tokens = StaticTokens(TOKENS | {"cfo-token": Identity("acme", "cfo", ("usage",))})
    app = make_app(auth=tokens, tenant_budget=lambda tenant: Budget(usd=50, per="month") if tenant == "acme" else None)

    @app.task
    async def quick(ctx, text: str) -> str:
        await ctx.step("think", lambda: spend(tokens=1200, usd=1e-7))
        return text

    @app.task(budget=Budget(tokens=5000))
    async def parent(ctx):
        await ctx.step("plan", lambda: spend(tokens=5))
        await ctx.run(quick, text="")
        await ctx.run(waiting)

    @app.task(hidden=True)
    async def waiting(ctx):
        await ctx.step("think", lambda: spend(tokens=30))
        await ctx.ask("go", "Go on?")

    return await serve(app)


async def test_owners_and_operators_see_a_task_with_its_running_children_and_the_tenant(site, http, operator):
    key = await site.start("parent")
    await site.until(key, lambda status: status.questions)
    used = {"tokens": "1235", "usd": "0.0000001"}
    assert (await http.get(f"{site.url}/tasks/{key}/usage")).json() == {"used": used}
    assert (await http.get(f"{site.url}/tasks/{key}/usage", headers=bearer("bob-token"))).status_code == 404
    assert (await http.get(f"{site.url}/tasks/usage")).status_code == 403
    periods = (await http.get(f"{site.url}/tasks/usage", headers=bearer("cfo-token"))).json()["periods"]
    assert periods[-1] == {"per": "month", "label": "2027-01", "used": used}

    page = await operator.show(key)
    assert "Used 1,235 tokens, 0.0000001 usd with its children, and 5 tokens itself" in page
    assert "Its budget: 5,000 tokens; 1,235 tokens used" in page
    assert "The tenant's budget for 2027-01: 50 usd; 0.0000001 usd used" in page
    assert "used 5 tokens" in page
    assert (await operator.json("tasks", "show", key))["usage"]["total"]["tokens"] == "1235"
    assert "1,235 tokens" in await operator("tasks", "usage", "acme")
    assert [it["used"] for it in await operator.json("tasks", "usage", "globex", "--all")] == [{}] * 3


async def test_a2a_and_mcp_clients_get_the_usage_with_the_result_where_there_is_no_budget(site, operator):
    used = {"tokens": "1200", "usd": "0.0000001"}
    async with a2a_client(site.url, "other-ann-token") as client:
        assert dict((await send(client, "hi", skill="quick")).metadata["usage"]) == used
    async with mcp_client(site.url, "other-ann-token") as client:
        assert (await client.call_tool("quick", {"text": "hi"})).meta["durabridge/usage"] == used
    assert (await operator.json("tasks", "usage", "globex"))[0]["used"]["tokens"] == "2400"
