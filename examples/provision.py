"""Orders a server, waits for the provider to call back, and deletes the server if the task is canceled or fails.

    pip install '.[all]' 'starlette>=1.11'
    export CALLBACK_SECRET=$(openssl rand -hex 32)
    uvicorn examples.provision_provider:provider --port 8001 &
    DURABRIDGE_STORE=sqlite:///provision.db uvicorn examples.provision:site &
    sleep 5
    durabridge call http://127.0.0.1:8000 provision web-1

The pretend provider takes ten seconds. Cancel meanwhile at http://127.0.0.1:8000/console, or kill this app and start it
again, and see what is left at http://127.0.0.1:8001/servers.
"""

import hmac
import os
from contextlib import asynccontextmanager, suppress

import httpx2
from pydantic import BaseModel, ValidationError
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Mount, Route

from durabridge import (
    ActionFailed,
    App,
    Context,
    Done,
    Expired,
    NotFound,
    Retry,
    StepFailed,
    TaskError,
    Unavailable,
    WrongState,
    idempotency_key,
)

PATIENCE = 15 * 60


class Callback(BaseModel):
    reference: str  # the task's key, which the provider hands back
    address: str | None  # None if the server did not start


class Provider:
    """The provider's API. We choose each server's id, so an order can be looked up even if its reply was lost."""

    def __init__(self, http: httpx2.AsyncClient):
        self.http = http

    async def create(self, name: str, reference: str) -> str:
        id, home = idempotency_key(), app.public_url or "http://127.0.0.1:8000"
        order = {"name": name, "reference": reference, "callback": f"{home}/callback"}
        try:
            response = await self.http.post(f"/servers/{id}", json=order)
        except httpx2.ConnectError:  # nothing was sent. Any other error leaves the outcome to `find`
            raise TaskError("The provider cannot be reached.") from None
        if response.status_code == 422:
            raise TaskError(f"The provider refused: {response.text}")
        response.raise_for_status()
        return id

    async def find(self, name: str, reference: str) -> Done | ActionFailed:
        response = await self.http.get(f"/servers/{idempotency_key()}")
        if response.status_code == 404:
            await self.delete(idempotency_key())  # retires the id, in case the order is still on its way
            return ActionFailed("The order never reached the provider. Try again.")
        response.raise_for_status()
        return Done(idempotency_key())

    async def delete(self, id: str) -> None:
        (await self.http.delete(f"/servers/{id}")).raise_for_status()


@asynccontextmanager
async def connect():
    async with httpx2.AsyncClient(base_url=os.environ.get("PROVIDER_URL", "http://127.0.0.1:8001")) as http:
        yield Provider(http)


app = App("provision", description="Provisions servers.", lifespan=connect)


@app.task
async def provision(ctx: Context, name: str) -> str:
    """Provision a server, and give its address."""
    provider: Provider = ctx.state
    try:
        await ctx.action(
            "create", provider.create, name, ctx.key, reconcile=provider.find, undo=provider.delete, retry=Retry(8)
        )
    except StepFailed as error:  # either way no server exists, and the reason is our own text
        raise TaskError(error.message) from None
    await ctx.progress(f"Waiting for {name} to start")
    try:
        address = await ctx.receive("started", str | None, timeout=PATIENCE)
    except Expired:
        raise TaskError(f"{name} did not start within {PATIENCE // 60} minutes, and was deleted.") from None
    if address is None:
        raise TaskError(f"{name} failed to start, and was deleted.")
    return f"{name} is up at {address}."


async def callback(request: Request) -> Response:
    """Anyone can reach this. The signature covers the task's key, so a copied callback is of no use on another task."""
    body = await request.body()
    signature = hmac.new(request.state.secret, body, "sha256").hexdigest()
    if not hmac.compare_digest(signature.encode(), request.headers.get("X-Signature", "").encode()):
        return Response("The signature is wrong.", 403)
    try:
        news = Callback.model_validate_json(body)
        with suppress(WrongState, NotFound):  # too late to matter, and an error would only have it sent again
            await app.send(news.reference, "started", news.address)
    except ValidationError:
        return Response("Expected a reference and an address.", 400)
    except Unavailable:
        return Response("Send it again later.", 503)
    return Response(status_code=204)


@asynccontextmanager
async def lifespan(_):
    if len(secret := os.environ.get("CALLBACK_SECRET", "")) < 32:
        raise RuntimeError("Set CALLBACK_SECRET to the secret that the provider signs with: 32 characters or more.")
    async with app.running():
        yield {"secret": secret.encode()}


site = Starlette(
    routes=[Route("/callback", callback, methods=["POST"], max_body_size=4096), Mount("", app.asgi())],
    lifespan=lifespan,
)
