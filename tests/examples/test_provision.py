import asyncio
import hmac
import json
import socket
from unittest.mock import Mock

import pytest
from starlette.applications import Starlette
from starlette.responses import Response

from durabridge import State, Unavailable
from durabridge.testing import Harness
from examples import provision as example
from examples.provision_provider import Cloud
from tests.clients import a2a_client, send
from tests.support import eventually, served

SECRET = "s" * 32


class ManualCloud(Cloud):
    """Calls back only when the test does, and lets it come between an order and the reply."""

    async def start(self, order):
        pass

    async def create(self, id, order):
        return await self.take(super().create, id, order)

    async def take(self, create, id, order):
        return await create(id, order)


@pytest.fixture
async def cloud(stack, monkeypatch):
    cloud = ManualCloud()
    monkeypatch.setenv("CALLBACK_SECRET", SECRET)
    monkeypatch.setenv("PROVIDER_URL", await stack.enter_async_context(served(Starlette(routes=cloud.routes))))
    return cloud


@pytest.fixture
async def harness(cloud, stack):
    return await stack.enter_async_context(Harness(example.app))


async def test_the_server_is_kept_once_it_has_started(harness, cloud):
    task = await harness.start(example.provision, name="web")
    await harness.advance(example.PATIENCE - 1)
    assert task.status == "Waiting for web to start"
    await task.send("started", "10.0.0.7")
    assert (task.result, len(cloud.servers)) == ("web is up at 10.0.0.7.", 1)


async def test_a_cancel_a_failure_and_a_timeout_each_delete_the_server(harness, cloud):
    canceled, broken, silent = [await harness.start(example.provision, name=name) for name in "abc"]
    await canceled.cancel()
    await broken.send("started", None)
    assert [order["name"] for order in cloud.servers.values()] == ["c"]
    await harness.advance(example.PATIENCE)
    assert (canceled.state, cloud.servers) == (State.CANCELED, {})
    assert (broken.state, broken.status) == (State.FAILED, "b failed to start, and was deleted.")
    assert (silent.state, silent.status) == (State.FAILED, "c did not start within 15 minutes, and was deleted.")


async def test_an_order_whose_reply_is_lost_is_found_and_not_placed_again(harness, cloud):
    async def lose_reply(create, id, order):
        orders.append(await create(id, order))
        return Response(status_code=504)

    orders, cloud.take = [], lose_reply
    task = await harness.start(example.provision, name="web")
    await harness.advance(60)
    assert ([task.steps["create"]], len(orders)) == (list(cloud.servers), 1)
    await task.cancel()
    assert cloud.servers == {}


async def test_an_order_that_is_held_up_cannot_land_after_the_task_has_failed(harness, cloud):
    async def hold_up(create, id, order):
        held.append(lambda: create(id, order))
        return Response(status_code=504)

    held, cloud.take = [], hold_up
    task = await harness.start(example.provision, name="web")
    await harness.advance(60)
    assert (task.state, task.status) == (State.FAILED, "The order never reached the provider. Try again.")
    assert ((await held[0]()).status_code, cloud.servers) == (409, {})


async def test_the_providers_refusal_is_passed_on(harness):
    assert "lower-case letters" in (await harness.start(example.provision, name="Web 1")).status


async def test_a_provider_that_is_down_fails_the_task_plainly(monkeypatch):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        monkeypatch.setenv("PROVIDER_URL", f"http://127.0.0.1:{deaf.getsockname()[1]}")
        async with Harness(example.app) as harness:
            assert (await harness.start(example.provision, name="web")).status == "The provider cannot be reached."


async def test_it_does_not_start_without_a_secret(monkeypatch):
    monkeypatch.delenv("CALLBACK_SECRET", raising=False)
    with pytest.raises(RuntimeError, match="Set CALLBACK_SECRET"):
        await example.lifespan(None).__aenter__()


async def test_callbacks_over_http_that_are_early_repeated_forged_or_late(cloud, sqlite_url, monkeypatch, http):
    async def order(name):
        async with a2a_client(url, polling=True) as client:
            key = (await send(client, name)).id
        return await eventually(lambda: next((it for it in cloud.servers.values() if it["reference"] == key), None))

    async def ending(order):
        await http.get(f"{url}/tasks/{order['reference']}/events?follow=true")
        view = (await http.get(f"{url}/tasks/{order['reference']}/view")).json()
        return view["state"], view.get("result")

    async def post(body, signed=None, secret=SECRET):
        signature = hmac.new(secret.encode(), signed or body, "sha256").hexdigest()
        return (await http.post(f"{url}/callback", content=body, headers={"X-Signature": signature})).status_code

    def news(key, address="elsewhere"):
        return json.dumps({"reference": key, "address": address}).encode()

    async def call_back_first(create, id, order):
        reply = await create(id, order)
        if order["name"] == "early":
            early.append((await cloud.call_back(order)).status_code)
        return reply

    early, cloud.take = [], call_back_first
    monkeypatch.setattr(example.app, "store", sqlite_url)
    async with served(example.site) as url:
        monkeypatch.setattr(example.app, "public_url", url)
        assert await ending(await order("early")) == ("completed", "early is up at early.cloud.example.")
        assert early == [204]

        twice = await order("twice")
        forged = news(twice["reference"])
        assert (await http.post(f"{url}/callback", content=forged)).status_code == 403
        assert (await http.post(f"{url}/callback", content=forged, headers={"X-Signature": b"\xe9"})).status_code == 403
        assert [await post(forged, secret="a guess"), await post(forged, signed=news("another task"))] == [403, 403]
        assert [await post(b"{}"), await post(b" " * 5000), await post(news("unknown"))] == [400, 413, 204]
        with monkeypatch.context() as patch:
            patch.setattr(example.app, "send", Mock(side_effect=Unavailable))
            assert (await cloud.call_back(twice)).status_code == 503
        replies = await asyncio.gather(cloud.call_back(twice), cloud.call_back(twice))
        assert await ending(twice) == ("completed", "twice is up at twice.cloud.example.")
        assert [it.status_code for it in (*replies, await cloud.call_back(twice))] == [204] * 3

        late = await order("late")
        await http.post(f"{url}/tasks/{late['reference']}/cancel")
        assert await ending(late) == ("canceled", None)
        assert (await cloud.call_back(late)).status_code == 204
        assert await ending(late) == ("canceled", None)
    assert [it["name"] for it in cloud.servers.values()] == ["early", "twice"]
