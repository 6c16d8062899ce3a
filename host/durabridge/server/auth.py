"""Authenticators that need no outside service."""

import hashlib
from collections.abc import Mapping

from durabridge.contract import Credentials, Identity, SetupError


class StaticTokens:
    """A fixed table of bearer tokens."""

    def __init__(self, tokens: Mapping[str, Identity]) -> None:
        for token, identity in tokens.items():
            if not isinstance(identity, Identity):
                raise SetupError("StaticTokens maps each token to an Identity(tenant_id=..., actor_id=...).")
            if not (isinstance(token, str) and token and token == token.strip() and token.isascii()):
                raise SetupError(f"The token of {identity.actor_id!r} must be ASCII text with no space around it.")
        # Looked up by hash, so that the time a lookup takes says nothing about a token.
        self._identities = {_hash(token): identity for token, identity in tokens.items()}

    async def __call__(self, credentials: Credentials, audience: str) -> Identity | None:
        return self._identities.get(_hash(credentials.token)) if credentials.token else None


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
