"""Adds a durable task to a FastAPI app that already has JWTs, a database pool and an MCP server of its own.

    pip install '.[all]' fastapi 'sqlalchemy[asyncio]' aiosqlite
    export JWT_SECRET=$(openssl rand -hex 32)
    DURABRIDGE_STORE=sqlite:///shop-tasks.db uvicorn examples.existing_app:api &
    sleep 5
    TOKEN=$(python examples/existing_app.py acme ann)
    curl -H "Authorization: Bearer $TOKEN" --json '{"cents": 4000}' http://127.0.0.1:8000/orders
    durabridge call http://127.0.0.1:8000/mcp refund -a '{"order": 1}' --token $TOKEN

With an identity provider, give `JWTAuth` its `jwks_url` in place of `key` and `algorithms`.
"""

import os
import sys
import time
from contextlib import asynccontextmanager
from typing import Annotated
from urllib.parse import urlsplit

import jwt
from fastapi import Body, Depends, FastAPI, HTTPException
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from mcp.server import MCPServer
from mcp.server.auth.settings import AuthSettings
from pydantic import Field
from sqlalchemy import Column, Integer, MetaData, String, Table
from sqlalchemy.ext.asyncio import AsyncEngine, create_async_engine

from durabridge import App, Context, Credentials, Identity, JWTAuth, TaskError
from durabridge_mcp import DurableTasks, Verifier, caller

URL = os.environ.get("SHOP_URL", "http://127.0.0.1:8000")
ISSUER, AUDIENCE = "https://id.example", f"{URL}/mcp"
SECRET = os.environ.get("JWT_SECRET") or sys.exit("Set JWT_SECRET to the key that signs your tokens.")

# The one set-up that guards the routes, the MCP tools and the tasks.
auth = JWTAuth(issuer=ISSUER, audience=AUDIENCE, key=SECRET, algorithms=["HS256"], tenant_claim="org")

pool = create_async_engine(os.environ.get("DATABASE_URL", "sqlite+aiosqlite:///shop.db"), pool_size=5)
orders = Table(
    "orders",
    MetaData(),
    Column("id", Integer, primary_key=True),
    Column("tenant", String, nullable=False),
    Column("cents", Integer, nullable=False),
    Column("refunded_by", String),
)


@asynccontextmanager
async def database():
    try:
        async with pool.begin() as db:
            await db.run_sync(orders.metadata.create_all)
        yield pool
    finally:
        await pool.dispose()


async def paid_orders(pool: AsyncEngine, tenant: str) -> dict[int, int]:
    async with pool.connect() as db:
        found = await db.execute(orders.select().filter_by(tenant=tenant, refunded_by=None))
        return {order.id: order.cents for order in found}


# What is new: the app and its task. `database` yields the pool, so that is `ctx.state`, in a separate worker too.
app = App("shop", auth=auth, lifespan=database, bridges=["a2a", "control"], public_url=f"{URL}/agents")


async def price(pool: AsyncEngine, tenant: str, order: int) -> int:
    async with pool.connect() as db:
        found = (await db.execute(orders.select().filter_by(id=order, tenant=tenant, refunded_by=None))).first()
    if found is None:
        raise TaskError(f"You have no paid order {order}.")
    return found.cents


async def mark_refunded(pool: AsyncEngine, order: int, task: str) -> bool:
    """Safe to repeat, as a step must be. False if another task got there first."""
    is_free = orders.c.refunded_by.is_(None) | (orders.c.refunded_by == task)
    async with pool.begin() as db:
        return (
            await db.execute(orders.update().where(orders.c.id == order, is_free).values(refunded_by=task))
        ).rowcount > 0


@app.task
async def refund(ctx: Context, order: Annotated[int, Field(gt=0, lt=2**31)]) -> str:
    """Refund an order, once the user has confirmed it."""
    # Each step takes a connection and gives it back, so a task that waits for days holds none.
    cents = await ctx.step("price", price, ctx.state, ctx.identity.tenant_id, order)
    if not await ctx.ask("confirm", f"Refund {cents} cents?", bool):
        return "Left as it was."
    if not await ctx.step("refund", mark_refunded, ctx.state, order, ctx.key):
        raise TaskError(f"Order {order} has been refunded meanwhile.")
    return f"Refunded {cents} cents."


durable = DurableTasks(app)
mcp = MCPServer(
    "shop",
    token_verifier=Verifier(auth),
    # JWTAuth checks the audience, so the SDK need not.
    auth=AuthSettings(issuer_url=ISSUER, resource_server_url=AUDIENCE, validate_token_resource=False),
    extensions=[durable],
    middleware=[durable.tasks_2025],
)


@mcp.tool()
async def revenue() -> int:
    """The cents that have been paid and not refunded."""
    return sum((await paid_orders(pool, caller().tenant_id)).values())


@asynccontextmanager
async def lifespan(_):
    async with app.running(), mcp.session_manager.run():  # in this order, or the app starts without its bridges
        yield


api = FastAPI(lifespan=lifespan)


async def signed_in(bearer: Annotated[HTTPAuthorizationCredentials, Depends(HTTPBearer())]) -> Identity:
    if identity := await auth(Credentials(bearer.credentials), "api"):
        return identity
    raise HTTPException(401, "The token is not valid.", {"WWW-Authenticate": "Bearer"})


@api.post("/orders", status_code=201)
async def add_order(
    cents: Annotated[int, Body(embed=True, gt=0, lt=2**31)], user: Annotated[Identity, Depends(signed_in)]
):
    async with pool.begin() as db:
        return {
            "id": await db.scalar(orders.insert().values(tenant=user.tenant_id, cents=cents).returning(orders.c.id))
        }


@api.get("/orders")
async def list_orders(user: Annotated[Identity, Depends(signed_in)]) -> dict[int, int]:
    return await paid_orders(pool, user.tenant_id)


api.mount("/agents", app.asgi())
api.mount("", mcp.streamable_http_app(host=urlsplit(URL).hostname))  # last, since it takes every other path

if __name__ == "__main__":  # stands in for your sign-in
    if len(sys.argv) != 3:
        sys.exit("To print a token: python existing_app.py TENANT USER")
    claims = {"iss": ISSUER, "aud": AUDIENCE, "org": sys.argv[1], "sub": sys.argv[2], "exp": int(time.time()) + 3600}
    print(jwt.encode(claims, SECRET))
