"""Authenticators, on every bridge."""

import asyncio
import json
import time
from types import SimpleNamespace

import jwt
import pytest
from mcp.server.auth.routes import build_resource_metadata_url
from mcp.shared.auth import ProtectedResourceMetadata

from durabridge import AnyOf, ApiKeys, Credentials, Identity, JWTAuth, SetupError, StaticTokens
from durabridge.contract import Unavailable
from durabridge.server import auth_log
from durabridge.server.jwt_auth import keys
from tests.clients import a2a_rpc, bearer, http_client, mcp_rpc, message
from tests.issuer import AUDIENCE, ISSUER, Issuer, ec_key, jwk_of, rsa_key
from tests.shop import HELLO, add_tasks
from tests.support import ANN, BOB, eventually, served


@pytest.fixture
async def issuer(stack, monkeypatch):
    monkeypatch.setattr(keys, "COOLDOWN_SECONDS", 0)
    issuer = Issuer({"one": ec_key()})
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
        issuer.token(aud=None, client_id=AUDIENCE),
        issuer.token(iss="https://issuer.example.evil"),
        issuer.token(exp=time.time() - 60),
        issuer.token(exp=None),
        issuer.token(nbf=time.time() + 600),
        issuer.token(sub=None),
        issuer.token(org=""),
        issuer.token(org=["acme"]),
        issuer.token(key=ec_key()),
        issuer.token(kid="unknown", key=issuer.keys["one"]),
        issuer.token(algorithm="none"),
        issuer.token(key="x" * 32, algorithm="HS256"),
        "not.a.jwt",
    ]
    assert [await issuer.check(token) for token in wrong] == [None] * len(wrong)


@pytest.mark.parametrize(
    ("scope_claims", "claims", "scopes"),
    [
        (None, {"scp": ["a", "b"], "roles": ["c"], "groups": ["d"], "permissions": ["e"]}, ("a", "b")),
        (["roles", "scp"], {"scope": "c", "scp": "a  b", "roles": ["a", "", 7, ["d"]]}, ("a", "b")),
        ("groups", {"groups": "refunds team"}, ("refunds team",)),
        ("roles", {"roles": {"refunds": False}}, ()),
        ("https://shop.example/roles", {"https://shop.example/roles": ["a"]}, ("a",)),
        ("access.shop.eu.roles", {"access": {"shop": {"roles": ["b"]}, "shop.eu": {"roles": ["a"]}}}, ("a",)),
        ([], {"scope": "a"}, ()),
    ],
)
async def test_only_the_named_claims_grant_scopes(scope_claims, claims, scopes):
    key, options = ec_key(), {} if scope_claims is None else {"scope_claims": scope_claims}
    auth = JWTAuth(issuer=ISSUER, audience=AUDIENCE, key=key.public_key(), scopes=["advertised"], **options)
    assert (await auth(Credentials(Issuer({"one": key}).token(**claims)), "mcp")).scopes == scopes


async def test_an_id_token_is_taken_only_if_that_is_asked_for(issuer):
    lenient = JWTAuth(issuer=ISSUER, audience=AUDIENCE, jwks_url=issuer.url, tenant_claim="org", allow_id_tokens=True)
    for token in (issuer.token(nonce="n"), issuer.token(at_hash="h"), issuer.token(token_use="id")):
        assert (await issuer.check(token), await lenient(Credentials(token), "mcp")) == (None, ANN)


async def test_the_issuers_clock_may_differ_a_little(issuer):
    now = time.time()
    assert await issuer.check(issuer.token(iat=now + 10, nbf=now + 10)) == ANN
    assert (await issuer.check(issuer.token(exp=now - 10))).expires_at > now


async def test_a_key_with_no_algorithm_serves_any_of_its_kind(issuer):
    odd = ["junk", {"kty": "other"}, jwk_of(rsa_key(), kid="for encryption", use="enc")]
    issuer.document = {"keys": [*odd, jwk_of(rsa_key(), kid="any"), jwk_of(rsa_key(), kid="pinned", alg="RS256")]}
    verdicts = {
        (kid, algorithm): await issuer.check(issuer.token(kid, rsa_key(), algorithm))
        for kid in ("any", "pinned", "for encryption")
        for algorithm in ("RS256", "PS256")
    }
    assert {case for case, it in verdicts.items() if it} == {("any", "RS256"), ("any", "PS256"), ("pinned", "RS256")}
    assert await issuer.check(issuer.token("any", ec_key())) is None


@pytest.mark.parametrize(("published", "named"), [(None, None), ("one", None), (None, "one")])
async def test_a_key_needs_no_id_and_still_rotates(issuer, published, named):
    old, new = ec_key(), ec_key()
    for current, retired in ((old, new), (new, old)):
        issuer.keys = {published: current}
        assert await issuer.check(issuer.token(named, current)) == ANN
        assert await issuer.check(issuer.token(named, retired)) is None


async def test_keys_rotate_and_outlast_an_outage_of_the_issuer(issuer, monkeypatch):
    old = issuer.token()
    assert await asyncio.gather(*(issuer.check(old) for _ in range(20))) == [ANN] * 20
    assert issuer.fetches == 1
    issuer.keys = {"two": ec_key()}
    assert (await issuer.check(issuer.token("two")), await issuer.check(old)) == (ANN, None)
    issuer.is_down = True
    with pytest.raises(Unavailable):
        await issuer.check(issuer.token("three", ec_key()))
    assert (await issuer.check(issuer.token("two")), await issuer.check(issuer.token("two", ec_key()))) == (ANN, None)
    monkeypatch.setattr(keys, "STALE_SECONDS", 0)
    with pytest.raises(Unavailable):
        await issuer.check(issuer.token("two"))


async def test_with_no_keys_only_the_issuers_callers_are_told_to_try_again(make_app, serve, gate, issuer, caplog):
    async def own(credentials, audience):
        return BOB if credentials.headers.get("x-own") else None

    site = await serve(add_tasks(make_app(auth=AnyOf(issuer.auth, StaticTokens({"t": ANN}), own)), gate))
    issuer.is_down = True
    assert await statuses(site.url, bearer(issuer.token())) == {503}
    assert caplog.text.count("keys cannot be fetched") == 1
    assert await statuses(site.url, bearer("t")) == {200}
    assert await statuses(site.url, bearer(issuer.token()) | {"X-Own": "yes"}) == {200}
    assert await statuses(site.url, bearer(issuer.token(exp=1))) == {401}
    issuer.is_down = False
    assert await statuses(site.url, bearer(issuer.token())) == {200}


@pytest.mark.parametrize("document", [[], {}, {"keys": 1}, {"keys": [{"kty": "RSA"}]}])
async def test_a_key_endpoint_that_gives_no_keys_counts_as_down(issuer, document):
    issuer.document = document
    with pytest.raises(Unavailable):
        await issuer.check(issuer.token())


async def test_callers_cannot_make_the_server_fetch_keys_again_and_again(issuer, monkeypatch):
    monkeypatch.setattr(keys, "COOLDOWN_SECONDS", 3600)
    for junk in ("junk", issuer.token(iss="https://other.example"), issuer.token(exp=1)):
        assert await issuer.check(junk) is None
    assert issuer.fetches == 0
    assert await issuer.check(issuer.token()) == ANN
    made_up = asyncio.gather(*(issuer.check(issuer.token(f"key {n}", issuer.keys["one"])) for n in range(50)))

    other = JWTAuth(issuer=ISSUER, audience=AUDIENCE, jwks_url=issuer.url)
    issuer.is_down = True
    for _ in range(20):
        with pytest.raises(Unavailable):
            await other(Credentials(issuer.token()), "mcp")
    assert (await issuer.check(issuer.token()), made_up.done(), issuer.fetches) == (ANN, False, 2)
    made_up.cancel()
    await asyncio.wait([made_up])
    made_up.exception()


ODD = [None, True, -1, 10**400, float("inf"), float("nan"), "", "\ud800", "ES256", "HS256", [], [[]], {}, {"a": []}]
FIELDS = ["alg", "kid", "crit", "b64", "iss", "aud", "sub", "exp", "nbf", "iat", "scope", "typ", "token_use", "ver"]


def unsigned(header, claims):
    return ".".join(jwt.utils.base64url_encode(it.encode()).decode() for it in (header, claims, "signature"))


async def test_a_malformed_token_is_refused_and_nothing_is_raised():
    auth = JWTAuth(issuer=ISSUER, audience=AUDIENCE, key=rsa_key().public_key())
    header, claims = {"alg": "RS256"}, {"iss": ISSUER, "aud": AUDIENCE, "sub": "ann", "tid": "t", "exp": 2**40}
    for change in ({name: value} for name in FIELDS for value in ODD):
        for parts in ((header | change, claims), (header, claims | change)):
            assert await auth(Credentials(unsigned(*map(json.dumps, parts))), "mcp") is None


async def test_the_log_says_why_tokens_are_refused_once_in_a_while(issuer, caplog, monkeypatch):
    reasons = {
        f"issuer is another: expected one of ['{ISSUER}'], and found ['{ISSUER}/']": issuer.token(iss=f"{ISSUER}/"),
        "another audience": issuer.token(aud="x\n" * 5000),
        "has expired": issuer.token(exp=1),
        "check the clocks": issuer.token(iat=time.time() + 600),
        "not an access token": issuer.token(nonce="n"),
        "'org' must be text": issuer.token(org=None),
        "signature is wrong": issuer.token(key=ec_key()),
        "key id is 'two'": issuer.token("two", ec_key()),
        "not a JWT": unsigned("[" * 10_000, "{}"),
        "too long": issuer.token(groups=["group"] * 10_000),
    }
    for token in [*reasons.values()] * 3:
        assert await issuer.check(token) is None
    for record, (reason, token) in zip(caplog.records, reasons.items(), strict=True):
        assert record.levelname == "WARNING"
        assert reason in record.message
        assert len(record.message) < 500
        assert not any(part in record.message for part in token.split("."))
    monkeypatch.setattr(auth_log, "time", SimpleNamespace(monotonic=lambda: time.monotonic() + 60))
    await issuer.check(reasons["has expired"])
    assert "2 more times" in caplog.messages[-1]


async def test_a_token_that_another_authenticator_takes_is_not_logged_as_refused(issuer, caplog):
    auth = AnyOf(AnyOf(issuer.auth), StaticTokens({"t": ANN}))
    assert (await auth(Credentials("t"), "mcp"), caplog.messages) == (ANN, [])
    assert await auth(Credentials("wrong"), "mcp") is None
    assert caplog.messages == ["A token was refused, because it is not a JWT."]


@pytest.mark.parametrize(
    "options",
    [
        {"audience": ""},
        {"jwks_url": None},
        {"jwks_url": "http://issuer.example/keys"},
        {"algorithms": ["none"]},
        {"issuer": []},
        {"scopes": ['a" b']},
        {"leeway": float("nan")},
    ],
)
def test_an_unsafe_jwt_set_up_is_refused(options):
    with pytest.raises(SetupError):
        JWTAuth(**{"issuer": ISSUER, "audience": AUDIENCE, "jwks_url": f"{ISSUER}/keys"} | options)


async def test_jwts_need_no_code(processes, tmp_path, issuer):
    (tmp_path / "hello.py").write_text(HELLO)
    server = await processes.serve(
        "hello.py",
        "--jwks-url",
        issuer.url,
        "--jwt-issuer",
        ISSUER,
        "--jwt-leeway",
        600,
        DURABRIDGE_JWT_AUDIENCE=f"another {AUDIENCE}",
    )
    assert await statuses(server.url, bearer(issuer.token(iat=time.time() + 300))) == {200}
    assert await statuses(server.url, bearer(issuer.token(aud="other"))) == {401}
    assert server.log.read_text().count("another audience") == 1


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
        await eventually(lambda: site.open_streams() == 3)
        await gate.reached.wait()
        valid = False
    events, subscription, blocking = await requests
    assert "Your name?" in events.text
    assert "Your name?" in subscription.text
    if how == "revoked":
        assert blocking.status_code == 401
    else:  # A2A sees that coming, and hands over the task as it stands
        assert blocking.json()["result"]["task"]["status"]["state"] in ("TASK_STATE_SUBMITTED", "TASK_STATE_WORKING")
    await eventually(lambda: not site.open_streams())


async def test_mcp_clients_are_told_where_to_get_a_token(make_app, serve, issuer):
    site = await serve(make_app(auth=issuer.auth))
    async with http_client(None) as http:
        challenge = (await http.post(f"{site.url}/mcp", json={})).headers["WWW-Authenticate"]
        url = challenge.removeprefix('Bearer resource_metadata="').removesuffix('"')
        metadata = ProtectedResourceMetadata.model_validate((await http.get(url)).json())
        assert url == str(build_resource_metadata_url(metadata.resource))
    assert str(metadata.resource) == f"{site.url}/mcp"
    assert [str(it).rstrip("/") for it in metadata.authorization_servers] == [ISSUER]
