"""A pretend cloud for examples/provision.py, which says how to run both. A server named "broken" fails to start."""

import asyncio
import hmac
import json
import os
import re
from contextlib import suppress

import httpx2
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route


class Cloud:
    def __init__(self):
        self.servers, self.retired, self.starting = {}, set(), []
        self.routes = [
            Route("/servers", lambda _: JSONResponse(self.servers)),
            Route("/servers/{id}", self.server, methods=["GET", "POST", "DELETE"]),
        ]

    async def server(self, request: Request) -> Response:
        id = request.path_params["id"]
        if request.method == "POST":
            return await self.create(id, await request.json())
        if request.method == "DELETE":
            self.servers.pop(id, None)
            self.retired.add(id)
            return Response(status_code=204)
        return JSONResponse(self.servers[id]) if id in self.servers else Response(status_code=404)

    async def create(self, id: str, order: dict) -> Response:
        if id in self.servers or id in self.retired:
            return Response("That id has been used.", 409)
        if not re.fullmatch(r"[a-z0-9-]{1,63}", order["name"]):
            return Response("A name has up to 63 lower-case letters, digits and hyphens.", 422)
        self.servers[id] = order
        self.starting.append(asyncio.create_task(self.start(order)))
        return Response(status_code=202)

    async def start(self, order: dict) -> None:
        await asyncio.sleep(10)
        for _ in range(600):
            with suppress(httpx2.TransportError):
                if (await self.call_back(order)).is_success:
                    return
            await asyncio.sleep(1)

    async def call_back(self, order: dict) -> httpx2.Response:
        address = None if order["name"] == "broken" else f"{order['name']}.cloud.example"
        body = json.dumps({"reference": order["reference"], "address": address}).encode()
        signature = hmac.new(os.environ["CALLBACK_SECRET"].encode(), body, "sha256").hexdigest()
        async with httpx2.AsyncClient() as http:
            return await http.post(order["callback"], content=body, headers={"X-Signature": signature})


provider = Starlette(routes=Cloud().routes)
