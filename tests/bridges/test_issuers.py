"""The manual's recipes, run as they are written, on tokens with the claims that each issuer documents."""

import re
import runpy
import shlex
import time
from dataclasses import dataclass
from urllib.parse import urlsplit

import jwt
import pytest

from tests.clients import http_client, mcp_rpc
from tests.issuer import Issuer, rsa_key
from tests.processes import ROOT
from tests.support import served

SHOP = """
from durabridge import App
{recipe}
app = App("shop", auth=auth)

@app.task
async def whoami(ctx):
    return f"{{ctx.identity.actor_id}} of {{ctx.identity.tenant_id}}"

@app.task(scopes=[{scope!r}])
async def refund(ctx):
    return "Refunded."
"""


@dataclass
class Tokens:
    """Claims, by what must come of them. The first two map an actor's name to the tokens that stand for it."""

    may_refund: dict
    may_not_refund: dict
    refused: list
    issuer: str
    keys_url: str
    advertised: str
    tenant: str = ""
    scope: str = "refunds"


def entra():
    issuer = "https://login.microsoftonline.com/TENANT_ID/v2.0"
    common = {"tid": "TENANT_ID", "uti": "u", "rh": "r", "aio": "a"}
    id_v2 = common | {"ver": "2.0", "iss": issuer, "aud": "API_CLIENT_ID"}
    id_v1 = common | {"ver": "1.0", "iss": "https://sts.windows.net/TENANT_ID/", "aud": "API_CLIENT_ID"}
    v2 = id_v2 | {"azp": "client", "azpacr": "0"}
    v1 = id_v1 | {"aud": "api://API_CLIENT_ID", "appid": "client", "appidacr": "0"}
    ann = {"oid": "ann", "sub": "pairwise", "roles": ["refunds"]}
    daemon = {"oid": "daemon", "sub": "daemon", "roles": ["refunds"]}
    user = ann | {"scp": "access"}
    return Tokens(
        may_refund={"ann": [v2 | user, v1 | user], "daemon": [v2 | daemon, v1 | daemon]},
        may_not_refund={"bob": [v2 | {"oid": "bob", "sub": "b", "scp": "access refunds", "groups": ["refunds"]}]},
        refused=[
            id_v2 | ann,
            id_v1 | ann | {"nonce": "n"},
            v2 | user | {"iss": issuer.replace("TENANT_ID", "OTHER"), "tid": "OTHER"},  # tenants share their keys
            v1 | user | {"aud": "00000003-0000-0000-c000-000000000000"},
        ],
        issuer=issuer,
        keys_url="https://login.microsoftonline.com/TENANT_ID/discovery/v2.0/keys",
        advertised="api://API_CLIENT_ID/access",
        tenant="TENANT_ID",
    )


def cognito():
    issuer = "https://cognito-idp.REGION.amazonaws.com/POOL_ID"
    access = {"iss": issuer, "token_use": "access", "client_id": "USERS_CLIENT_ID", "scope": "openid", "version": 2}
    ann = {"sub": "ann", "cognito:groups": ["shop/refunds"]}
    daemon = {"sub": "DAEMON_CLIENT_ID", "client_id": "DAEMON_CLIENT_ID", "scope": "shop/refunds"}
    return Tokens(
        may_refund={
            "ann": [access | ann, access | ann | {"aud": "https://shop.example/mcp"}],
            "DAEMON_CLIENT_ID": [access | daemon],
        },
        may_not_refund={"bob": [access | {"sub": "bob", "scope": "aws.cognito.signin.user.admin bank/refunds"}]},
        refused=[
            ann | {"iss": issuer, "token_use": "id", "aud": "USERS_CLIENT_ID"},
            access | ann | {"client_id": "OTHER"},
            access | ann | {"aud": "https://bank.example/mcp"},
        ],
        issuer=issuer,
        keys_url=f"{issuer}/.well-known/jwks.json",
        advertised="openid",
        scope="shop/refunds",
    )


def auth0():
    issuer, api = "https://DOMAIN.auth0.com/", "https://shop.example/mcp"
    access = {"iss": issuer, "aud": [api, f"{issuer}userinfo"], "azp": "client", "scope": "openid"}
    daemon = {"sub": "client@clients", "aud": api, "gty": "client-credentials", "scope": "refunds"}
    granted = {"permissions": ["refunds"]}
    return Tokens(
        may_refund={
            "auth0|ann": [access | granted | {"sub": "auth0|ann"}],
            "client@clients": [access | daemon | granted],
        },
        may_not_refund={"auth0|bob": [access | {"sub": "auth0|bob", "scope": "openid refunds"}]},  # with RBAC off
        refused=[
            {"iss": issuer, "aud": "client", "sub": "auth0|ann", "sid": "s"},
            access | granted | {"sub": "auth0|ann", "aud": ["https://bank.example", f"{issuer}userinfo"]},
        ],
        issuer=issuer,
        keys_url=f"{issuer}.well-known/jwks.json",
        advertised="openid",
    )


def keycloak():
    issuer = "https://keycloak.example/realms/REALM"
    roles = {"roles": ["refunds"]}
    access = {"iss": issuer, "typ": "Bearer", "aud": ["shop", "account"], "azp": "client", "scope": "profile shop"}
    ann = {"sub": "ann", "resource_access": {"shop": roles, "account": {"roles": ["view-profile"]}}}
    bob = {"sub": "bob", "resource_access": {"bank": roles}, "realm_access": roles, "scope": "shop refunds"}
    return Tokens(
        may_refund={"ann": [access | ann, access | ann | {"nonce": "n"}]},  # before version 25 they had a nonce
        may_not_refund={"bob": [access | bob]},
        refused=[
            ann | {"iss": issuer, "typ": "ID", "aud": "shop", "azp": "shop"},
            access | ann | {"typ": "Offline"},
            access | ann | {"aud": "account"},
        ],
        issuer=issuer,
        keys_url=f"{issuer}/protocol/openid-connect/certs",
        advertised="shop",
    )


ISSUERS = {"Microsoft Entra ID": entra(), "Amazon Cognito": cognito(), "Auth0": auth0(), "Keycloak": keycloak()}


def recipe(heading, language):
    section = (ROOT / "docs/guides/issuers.md").read_text().partition(f"\n## {heading}\n")[2]
    return re.search(f"```{language}\n(.*?)```", section, re.DOTALL)[1]


def signed(claims):
    now = int(time.time())
    return jwt.encode(claims | {"iat": now, "exp": now + 3600}, rsa_key(), "RS256", {"kid": "one"})


@pytest.mark.parametrize("language", ["python", pytest.param("sh", marks=pytest.mark.install)])
@pytest.mark.parametrize("heading", ISSUERS)
async def test_a_recipe(stack, processes, serve, store_url, tmp_path, heading, language):
    tokens = ISSUERS[heading]
    path = urlsplit(tokens.keys_url).path
    mock = await stack.enter_async_context(served(Issuer({"one": rsa_key()}, path).asgi))
    assert tokens.keys_url in recipe(heading, language)
    text = recipe(heading, language).replace(tokens.keys_url, mock + path)
    if language == "python":
        (tmp_path / "shop.py").write_text(SHOP.format(recipe=text, scope=tokens.scope))
        app = runpy.run_path(tmp_path / "shop.py")["app"]
        app.store = store_url
        url = (await serve(app)).url
    else:
        (tmp_path / "shop.py").write_text(SHOP.format(recipe="auth = None", scope=tokens.scope))
        url = (await processes.serve(*shlex.split(text.replace("\\\n", ""))[2:])).url

    async def ask(claims, method, **params):
        http.headers["Authorization"] = f"Bearer {signed(claims)}"
        return await mcp_rpc(http, url, method, params, tasks=False)

    http = await stack.enter_async_context(http_client(None))
    for may_refund, callers in ((True, tokens.may_refund), (False, tokens.may_not_refund)):
        for actor, claims in ((actor, claims) for actor, each in callers.items() for claims in each):
            assert (
                f"{actor} of {tokens.tenant or tokens.issuer}" in (await ask(claims, "tools/call", name="whoami")).text
            )
            assert ("Refunded." in (await ask(claims, "tools/call", name="refund")).text) == may_refund
    assert {(await ask(claims, "tools/list")).status_code for claims in tokens.refused} == {401}
    metadata = (await http.get(f"{url}/.well-known/oauth-protected-resource/mcp")).json()
    assert metadata["authorization_servers"] == [tokens.issuer]
    assert metadata["scopes_supported"] == [tokens.advertised]
