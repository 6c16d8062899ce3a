import runpy
import sys
import time
from types import SimpleNamespace

import jwt
import pytest
from mcp import MCPError

from durabridge import Identity, SetupError
from durabridge.testing import Harness
from tests.clients import bearer, filling_in, get_task, mcp_client, mcp_rpc, start_tool
from tests.processes import ROOT
from tests.support import eventually, served

EXAMPLE = str(ROOT / "examples/existing_app.py")
SECRET = "s" * 32


@pytest.fixture
def shop(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("JWT_SECRET", SECRET)
    monkeypatch.delenv("DATABASE_URL", raising=False)
    return SimpleNamespace(**runpy.run_path(EXAMPLE))


@pytest.fixture
async def url(shop, stack):
    return await stack.enter_async_context(served(shop.api))


def token(shop, key=SECRET, **claims):
    usual = {"iss": shop.ISSUER, "aud": shop.AUDIENCE, "org": "acme", "sub": "ann", "exp": time.time() + 600}
    return jwt.encode(usual | claims, key)


async def test_a_tenant_has_its_own_orders_tools_and_tasks(shop, url, http, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [EXAMPLE, "acme", "ann"])
    runpy.run_path(EXAMPLE, run_name="__main__")
    ann, other = capsys.readouterr().out.strip(), token(shop, org="globex")
    http.headers.update(bearer(ann))
    assert (await http.post(f"{url}/orders", json={"cents": 4000})).json() == {"id": 1}
    assert (await http.get(f"{url}/orders")).json() == {"1": 4000}
    assert (await http.get(f"{url}/orders", headers=bearer(other))).json() == {}

    async with mcp_client(url, ann) as hers, mcp_client(url, other) as theirs:
        assert (await hers.call_tool("revenue")).structured_content == {"result": 4000}
        assert (await theirs.call_tool("revenue")).structured_content == {"result": 0}
        assert (await theirs.call_tool("refund", {"order": 1})).content[0].text == "You have no paid order 1."

        key = await start_tool(hers, "refund", order=1)

        async def is_asking():
            return (await get_task(hers, key)).status == "input_required"

        await eventually(is_asking)
        assert shop.pool.pool.checkedout() == 0
        with pytest.raises(MCPError, match="not found"):
            await get_task(theirs, key)
        confirm = f"{url}/agents/tasks/{key}/questions/confirm"
        assert (await http.post(confirm, json={"value": True}, headers=bearer(other))).status_code == 404
        assert (await http.post(confirm, json={"value": True})).status_code == 204
        assert (await hers.call_tool("wait_for_durable_task", {"task_id": key})).content[
            0
        ].text == "Refunded 4000 cents."
    assert (await http.get(f"{url}/orders")).json() == {}


async def test_a_client_from_before_2026_is_served_too(shop, url, http):
    await http.post(f"{url}/orders", json={"cents": 15}, headers=bearer(token(shop)))
    user = filling_in({"value": True})
    async with mcp_client(url, token(shop), extensions=[], mode="legacy", elicitation_callback=user) as client:
        assert (await client.call_tool("revenue")).structured_content == {"result": 15}
        assert (await client.call_tool("refund", {"order": 1})).content[0].text == "Refunded 15 cents."


async def test_every_door_refuses_the_same_tokens(shop, url, http):
    async def statuses(token):
        http.headers = bearer(token)
        return [
            (await http.get(f"{url}/orders")).status_code,
            (await http.get(f"{url}/agents/tasks")).status_code,
            (await http.post(f"{url}/agents/a2a", json={})).status_code,
            (await mcp_rpc(http, url, "tools/list", {}, accept="application/json, text/event-stream")).status_code,
        ]

    assert await statuses(token(shop)) == [200] * 4
    for wrong in (None, token(shop, "x" * 32), token(shop, exp=1), token(shop, aud="other"), token(shop, org=None)):
        assert await statuses(wrong) == [401] * 4


async def test_two_tasks_cannot_both_refund_an_order(shop):
    async with Harness(shop.app, identity=Identity("acme", "ann")) as harness:
        await shop.add_order(15, harness.identity)
        first, second = [await harness.start("refund", order=1) for _ in range(2)]
        await first.answer("confirm", True)
        await second.answer("confirm", True)
        assert (first.result, second.status) == ("Refunded 15 cents.", "Order 1 has been refunded meanwhile.")
        assert await shop.mark_refunded(shop.pool, 1, first.key)  # as after a crash in that step


@pytest.mark.parametrize(("secret", "error", "text"), [("", SystemExit, "JWT_SECRET"), ("short", SetupError, "32")])
def test_it_does_not_start_without_a_strong_secret(monkeypatch, secret, error, text):
    monkeypatch.setenv("JWT_SECRET", secret)
    with pytest.raises(error, match=text):
        runpy.run_path(EXAMPLE)
