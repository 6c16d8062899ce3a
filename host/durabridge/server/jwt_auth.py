"""Bearer tokens that are JWTs, checked with PyJWT. It is imported on first use, to keep start-up short."""

import asyncio
import math
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, Final
from urllib.parse import urlsplit

from durabridge.contract import Credentials, Identity, SetupError
from durabridge.logs import logger
from durabridge.server.auth import Scheme
from durabridge.server.loopback import is_loopback

if TYPE_CHECKING:
    from jwt import PyJWK

ASYMMETRIC: Final = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
REFRESH_SECONDS: Final = 300
STALE_SECONDS: Final = 3600
COOLDOWN_SECONDS: Final = 1.0
SECRET_BYTES: Final = 32


class JWTAuth:
    """Takes tokens of one issuer, for one audience, signed with a key at `jwks_url` or with `key`.

    The actor is the claim `actor_claim`. The tenant is the claim `tenant_claim`, or without one the issuer.
    A shared secret as `key` needs `algorithms=["HS256"]`.
    """

    def __init__(
        self,
        *,
        issuer: str,
        audience: str,
        jwks_url: str | None = None,
        key: str | bytes | None = None,
        algorithms: Sequence[str] = ASYMMETRIC,
        tenant_claim: str | None = None,
        actor_claim: str = "sub",
        leeway: float = 5,
    ) -> None:
        if not issuer or not audience:
            raise SetupError("JWTAuth needs an issuer and an audience, or it would take tokens meant for others.")
        if bool(jwks_url) == bool(key):
            raise SetupError("JWTAuth needs either jwks_url or key.")
        if "none" in algorithms or isinstance(algorithms, str):
            raise SetupError(f"algorithms must be a list of signature algorithms, not {algorithms!r}.")
        if key:
            _check_key(key.encode() if isinstance(key, str) else key, algorithms)
        self.schemes = (Scheme(issuer=issuer),)
        self._issuer = issuer
        self._audience = audience
        self._key = key
        self._key_set = _KeySet(jwks_url) if jwks_url else None
        self._algorithms = list(algorithms)
        self._tenant_claim = tenant_claim or "iss"
        self._actor_claim = actor_claim
        self._leeway = leeway

    async def __call__(self, credentials: Credentials, audience: str) -> Identity | None:
        import jwt

        if not (token := credentials.token):
            return None
        try:
            key = await self._key_set.find(jwt.get_unverified_header(token).get("kid")) if self._key_set else self._key
            if key is None:
                raise jwt.InvalidTokenError("Its key is not among the issuer's")
            claims = jwt.decode(
                token,
                key,
                self._algorithms,
                options={"require": ["exp"]},
                issuer=self._issuer,
                audience=self._audience,
                leeway=self._leeway,
            )
            scopes = claims.get("scope") or claims.get("scp") or ()
            return Identity(
                tenant_id=_id_claim(claims, self._tenant_claim),
                actor_id=_id_claim(claims, self._actor_claim),
                scopes=tuple(scopes.split() if isinstance(scopes, str) else map(str, scopes)),
                expires_at=float(claims["exp"]) + self._leeway,
            )
        except (jwt.PyJWTError, ValueError) as error:
            logger.info("A JWT was refused: %s.", error)
            return None


def _check_key(key: object, algorithms: Sequence[str]) -> None:
    """At start-up, since a key that does not suit its algorithm shows later only as a 401 for everyone."""
    if not isinstance(key, bytes):  # a key object, which PyJWT takes too
        return
    is_public = b"-----BEGIN " in key or key.startswith((b"ssh-", b"ecdsa-"))
    if is_public == all(name.startswith("HS") for name in algorithms):
        raise SetupError('A shared secret as key needs algorithms=["HS256"], and a public key an algorithm of its own.')
    if not is_public and len(key) < SECRET_BYTES:
        raise SetupError(f"A shared secret needs at least {SECRET_BYTES} bytes, or any token lets its holder guess it.")


def _id_claim(claims: Mapping[str, Any], name: str) -> str:
    if type(value := claims.get(name)) not in (str, int):
        raise ValueError(f"It has no claim {name!r} that is text or a number")
    return str(value)


class _KeySet:
    """An issuer's keys. PyJWT's own cache blocks while it fetches, and refuses a new key while it cools down."""

    def __init__(self, url: str) -> None:
        parts = urlsplit(url)
        if parts.scheme != "https" and not (parts.scheme == "http" and is_loopback(parts.hostname)):
            raise SetupError("The JWKS URL must be https: whoever can change its keys can sign in as anyone.")
        self._url = url
        self._keys: dict[str | None, PyJWK] = {}
        self._fetched_at = self._tried_at = -math.inf
        self._fetching: asyncio.Task[None] | None = None

    async def find(self, id: str | None) -> "PyJWK | None":
        age = time.monotonic() - self._fetched_at
        known = id in self._keys and age < STALE_SECONDS
        if not known or age > REFRESH_SECONDS:
            if self._fetching is None or self._fetching.done():  # one fetch serves all who wait
                self._fetching = asyncio.create_task(self._fetch())
            if not known:
                await asyncio.shield(self._fetching)
        return self._keys.get(id) if time.monotonic() - self._fetched_at < STALE_SECONDS else None

    async def _fetch(self) -> None:
        import jwt

        # Made-up key ids must not turn this server on the issuer.
        await asyncio.sleep(max(0, self._tried_at + COOLDOWN_SECONDS - time.monotonic()))
        client = jwt.PyJWKClient(self._url, cache_jwk_set=False, timeout=5, headers={"User-Agent": "durabridge"})
        try:
            keys = await asyncio.to_thread(client.get_signing_keys)
        except (jwt.PyJWTError, OSError, ValueError) as error:
            logger.error("The issuer's keys cannot be fetched: %s", error)
        else:
            self._keys, self._fetched_at = {key.key_id: key for key in keys}, time.monotonic()
        self._tried_at = time.monotonic()
