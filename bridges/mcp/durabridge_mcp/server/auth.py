"""Lets the app's authenticator guard all of someone's own `MCPServer`, and tells their tools who is calling."""

import math

from mcp.server.auth.middleware.auth_context import get_access_token
from mcp.server.auth.provider import AccessToken
from pydantic import InstanceOf

from durabridge.contract import Authenticator, Credentials, Identity, Unavailable
from durabridge.logs import logger


class Verified(AccessToken):
    identity: InstanceOf[Identity]


class Verifier:
    """`MCPServer(token_verifier=Verifier(auth), auth=...)`. The SDK passes on the bearer token and no other header."""

    def __init__(self, auth: Authenticator) -> None:
        self._auth = auth

    async def verify_token(self, token: str) -> AccessToken | None:
        try:
            identity = await self._auth(Credentials(token, {"authorization": f"Bearer {token}"}), "mcp")
        except Unavailable:
            raise  # The SDK cannot send a 503 here. Its 500 is better than a 401, which would make users sign in again.
        except Exception:
            logger.exception("The authenticator raised, which denies the request.")
            return None
        if not isinstance(identity, Identity):
            return None
        expires_at = identity.expires_at
        return Verified(
            token=token,
            # The SDK binds a session to these two, and an actor's name is unique only within its tenant.
            client_id=identity.tenant_id,
            subject=identity.actor_id,
            scopes=list(identity.scopes),
            expires_at=None if expires_at is None or expires_at == math.inf else int(expires_at),
            identity=identity,
        )


def caller() -> Identity:
    """In a tool, resource or prompt of a server that has a `Verifier`: who is calling."""
    token = get_access_token()
    if not isinstance(token, Verified):
        raise RuntimeError("caller() works during an HTTP request to an MCPServer(token_verifier=Verifier(auth)).")
    return token.identity
