"""Authenticators, on every bridge."""

import asyncio
import time

import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec
from mcp.server.auth.routes import build_resource_metadata_url
from mcp.shared.auth import ProtectedResourceMetadata
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from durabridge import AnyOf, ApiKeys, Credentials, Identity, JWTAuth, SetupError, StaticTokens
from durabridge.server import jwt_auth
from tests.clients import a2a_rpc, bearer, http_client, mcp_rpc, message
from tests.shop import add_tasks
from tests.support import ANN, BOB, eventually, served
from tests.test_cli import HELLO

ISSUER, AUDIENCE = "https://issuer.example", "shop"


class Issuer:
    def __init__(self):
        self.keys = {"one": ec.generate_private_key(ec.SECP256R1())}
        self.fetches = 0
        self.is_down = False
        self.asgi = Starlette(routes=[Route("/keys", self.publish)])

    async def publish(self, request):
        self.fetches += 1
        keys = [
            jwt.algorithms.ECAlgorithm.to_jwk(key.public_key(), as_dict=True) | {"kid": id}
            for id, key in self.keys.items()
        ]
        return JSONResponse({"keys": keys}, 503 if self.is_down else 200)

    def token(self, kid="one", key=None, algorithm="ES256", **claims):
        claims = {"iss": ISSUER, "aud": AUDIENCE, "sub": "ann", "org": "acme", "exp": time.time() + 3600} | claims
        claims = {name: value for name, value in claims.items() if value is not None}
        return jwt.encode(claims, None if algorithm == "none" else key or self.keys[kid], algorithm, {"kid": kid})


@pytest.fixture
async def issuer(stack, monkeypatch):
    monkeypatch.setattr(jwt_auth, "COOLDOWN_SECONDS", 0)
    issuer = Issuer()
    issuer.url = await stack.enter_async_context(served(issuer.asgi)) + "/keys"
    issuer.auth = JWTAuth(issuer=ISSUER, audience=AUDIENCE, jwks_url=issuer.url, tenant_claim="org")
    issuer.check = lambda token: issuer.auth(Credentials(token), "a2a")
    return issuer


async def statuses(url, headers):
    """Of one request to each bridge, and of their streams."""
    async with http_client(None) as http:
        http.headers.update(headers)
        responses = [
            await a2a_rpc(http, url, "SendMessage", {"message": message("hi")}),
            await a2a_rpc(http, url, "SendStreamingMessage", {"message": message("hi")}),
            await mcp_rpc(http, url, "tools/list", {}),
            await http.get(f"{url}/tasks"),
        ]
        stream = await http.get(f"{url}/tasks/unknown/events?follow=true")
    assert (stream.status_code == 401) == (responses[0].status_code == 401)
    assert all(("WWW-Authenticate" in it.headers) == (it.status_code == 401) for it in responses)
    return {response.status_code for response in responses}


async def test_every_kind_of_credential_works_on_every_bridge(make_app, serve, gate, issuer, http):
    auth = AnyOf(StaticTokens({"t": ANN}), ApiKeys({"k": BOB}), issuer.auth)
    site = await serve(add_tasks(make_app(auth=auth), gate))
    for good in (bearer("t"), {"X-API-Key": "k"}, bearer(issuer.token())):
        assert await statuses(site.url, good) == {200}
    for bad in ({}, bearer("k"), {"X-API-Key": "t"}, {"Authorization": "Basic t"}, {"Authorization": b"Bearer \xff"}):
        assert await statuses(site.url, bad) == {401}
    card = (await http.get(f"{site.url}/.well-known/agent-card.json")).json()
    assert card["securitySchemes"]["X-API-Key"]["apiKeySecurityScheme"]["name"] == "X-API-Key"


async def test_an_own_function_gets_the_audience_and_denies_unless_it_returns_an_identity(make_app, serve, gate):
    audiences = set()

    async def authenticate(credentials, audience):
        audiences.add(audience)
        return {"good": ANN, "truthy": True, "expired": Identity("a", "b", expires_at=1)}[credentials.token]

    site = await serve(add_tasks(make_app(auth=authenticate), gate))
    assert await statuses(site.url, bearer("good")) == {200}
    for token in ("truthy", "expired", "raises"):
        assert await statuses(site.url, bearer(token)) == {401}
    assert audiences == {"a2a", "mcp", "control"}


async def test_claims_become_the_identity(issuer):
    assert await issuer.check(issuer.token(scope="a b", org=7)) == Identity("7", "ann", ("a", "b"))
    secret = "x" * 32
    shared = JWTAuth(issuer=ISSUER, audience=AUDIENCE, key=secret, algorithms=["HS256"], actor_claim="email")
    token = issuer.token(key=secret, algorithm="HS256", email="ann@acme.example")
    assert await shared(Credentials(token), "mcp") == Identity(ISSUER, "ann@acme.example")


async def test_a_jwt_that_is_wrong_in_any_way_is_refused(issuer):
    wrong = [
        issuer.token(aud="another service"),
        issuer.token(aud=None),
        issuer.token(iss="https://issuer.example.evil"),
        issuer.token(exp=time.time() - 60),
        issuer.token(exp=None),
        issuer.token(nbf=time.time() + 60),
        issuer.token(sub=None),
        issuer.token(org=""),
        issuer.token(org=["acme"]),
        issuer.token(key=ec.generate_private_key(ec.SECP256R1())),
        issuer.token(kid="unknown", key=issuer.keys["one"]),
        issuer.token(algorithm="none"),
        issuer.token(key="x" * 32, algorithm="HS256"),
        "not.a.jwt",
    ]
    assert [await issuer.check(token) for token in wrong] == [None] * len(wrong)


async def test_keys_rotate_and_outlast_an_outage_of_the_issuer(issuer, monkeypatch):
    old = issuer.token()
    assert await asyncio.gather(*(issuer.check(old) for _ in range(20))) == [ANN] * 20
    assert issuer.fetches == 1
    issuer.keys = {"two": ec.generate_private_key(ec.SECP256R1())}
    assert (await issuer.check(issuer.token("two")), await issuer.check(old)) == (ANN, None)
    issuer.is_down = True
    assert (await issuer.check(old), await issuer.check(issuer.token("two"))) == (None, ANN)
    monkeypatch.setattr(jwt_auth, "STALE_SECONDS", 0)
    assert await issuer.check(issuer.token("two")) is None


@pytest.mark.parametrize(
    "options",
    [{"audience": ""}, {"jwks_url": None}, {"jwks_url": "http://issuer.example/keys"}, {"algorithms": ["none"]}],
)
def test_an_unsafe_jwt_set_up_is_refused(options):
    with pytest.raises(SetupError):
        JWTAuth(**{"issuer": ISSUER, "audience": AUDIENCE, "jwks_url": f"{ISSUER}/keys"} | options)


async def test_jwts_need_no_code(processes, tmp_path, issuer):
    (tmp_path / "hello.py").write_text(HELLO)
    server = await processes.serve(
        "hello.py", "--jwks-url", issuer.url, "--jwt-issuer", ISSUER, DURABRIDGE_JWT_AUDIENCE=AUDIENCE
    )
    assert await statuses(server.url, bearer(issuer.token())) == {200}
    assert await statuses(server.url, bearer(issuer.token(aud="other"))) == {401}


@pytest.mark.parametrize("how", ["revoked", "expires"])
async def test_open_requests_end_with_their_credentials(make_app, serve, gate, http, how):
    valid = True

    async def authenticate(credentials, audience):
        return Identity("acme", "ann", expires_at=time.time() + 1 if how == "expires" else None) if valid else None

    site = await serve(add_tasks(make_app(auth=authenticate), gate))
    key = await site.start("interview")
    await site.asked(key, "name")
    requests = asyncio.gather(
        http.get(f"{site.url}/tasks/{key}/events?follow=true"),
        a2a_rpc(http, site.url, "SubscribeToTask", {"id": key}),
        a2a_rpc(http, site.url, "SendMessage", {"message": message("go", skill="slow")}),
    )
    if how == "revoked":
        await eventually(lambda: site.gateway._streams.total() == 3)
        await gate.reached.wait()
        valid = False
    events, subscription, blocking = await requests
    assert "Your name?" in events.text
    assert "Your name?" in subscription.text
    assert blocking.status_code == 401
    await eventually(lambda: not site.gateway._streams)


async def test_mcp_clients_are_told_where_to_get_a_token(make_app, serve, issuer):
    site = await serve(make_app(auth=issuer.auth))
    async with http_client(None) as http:
        challenge = (await http.post(f"{site.url}/mcp", json={})).headers["WWW-Authenticate"]
        url = challenge.removeprefix('Bearer resource_metadata="').removesuffix('"')
        metadata = ProtectedResourceMetadata.model_validate((await http.get(url)).json())
        assert url == str(build_resource_metadata_url(metadata.resource))
    assert str(metadata.resource) == f"{site.url}/mcp"
    assert [str(it).rstrip("/") for it in metadata.authorization_servers] == [ISSUER]
