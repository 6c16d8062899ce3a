"""Checks a token's signature, with one fixed key or with those that its issuer publishes."""

import asyncio
import math
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Final
from urllib.parse import urlsplit

import jwt

from durabridge.contract import SetupError, Unavailable
from durabridge.logs import type_and_message
from durabridge.server.auth_log import AuthLog
from durabridge.server.jwt_auth import BadToken
from durabridge.server.jwt_auth.claims import Claimed
from durabridge.server.loopback import is_loopback

REFRESH_SECONDS: Final = 300
STALE_SECONDS: Final = 3600
COOLDOWN_SECONDS: Final = 5
FETCH_SECONDS: Final = 5
SECRET_BYTES: Final = 32


class KeysUnavailable(Unavailable):
    retry_seconds = COOLDOWN_SECONDS

    def __init__(self) -> None:
        super().__init__("The token cannot be checked, because its issuer's keys are unavailable. Try again.")


@dataclass(frozen=True, slots=True)
class _Key:
    """A key without an id matches any key id, and one without an algorithm uses the token's."""

    material: Any
    id: str | None = None
    algorithm: str | None = None

    def signed(self, claimed: Claimed) -> bool:
        if self.id and claimed.key_id and self.id != claimed.key_id:
            return False
        try:
            jwt.api_jws.decode(claimed.token, self.material, [self.algorithm or claimed.algorithm])
        except (jwt.PyJWTError, TypeError, ValueError):  # the last two: the key is not of the algorithm's kind
            return False
        return True


class FixedKey:
    def __init__(self, key: object, algorithms: Sequence[str]) -> None:
        """Checks the key now, since one that does not suit its algorithm shows later only as a 401 for everyone."""
        self._key = _Key(key)
        text = key.encode() if isinstance(key, str) else key
        if not isinstance(text, bytes):  # a key object, which PyJWT takes too
            return
        is_public = b"-----BEGIN " in text or text.startswith((b"ssh-", b"ecdsa-"))
        if is_public == all(name.startswith("HS") for name in algorithms):
            raise SetupError(
                'A shared secret as key needs algorithms=["HS256"], and a public key an algorithm of its own.'
            )
        if not is_public and len(text) < SECRET_BYTES:
            raise SetupError(
                f"A shared secret needs at least {SECRET_BYTES} bytes, or any token lets its holder guess it."
            )

    async def verify(self, claimed: Claimed) -> None:
        if not self._key.signed(claimed):
            raise BadToken("its signature is wrong")


class PublishedKeys:
    """PyJWT's own cache blocks while it fetches, and refuses a new key while it cools down.

    Here a token whose key may be new waits for the next fetch. One fetch serves all who wait, and fetches are
    `COOLDOWN_SECONDS` apart, so that made-up key ids cannot make this server flood the issuer.
    """

    def __init__(self, url: str, log: AuthLog) -> None:
        parts = urlsplit(url)
        if parts.scheme != "https" and not (parts.scheme == "http" and is_loopback(parts.hostname)):
            raise SetupError("The JWKS URL must be https: whoever can change its keys can sign in as anyone.")
        self._client = jwt.PyJWKClient(
            url, cache_jwk_set=False, timeout=FETCH_SECONDS, headers={"User-Agent": "durabridge"}
        )
        self._log = log
        self._keys: list[_Key] = []
        self._fetched_at = self._tried_at = -math.inf
        self._is_down = False
        self._fetching: asyncio.Task[None] | None = None

    async def verify(self, claimed: Claimed) -> None:
        age = time.monotonic() - self._fetched_at
        if age > REFRESH_SECONDS:
            self._begin_fetch()
        if age < STALE_SECONDS and self._has_key_that_signed(claimed):
            return
        await self._await_fresh_keys()
        if not self._has_key_that_signed(claimed):
            raise BadToken("none of the issuer's keys signed it", f"its key id is {claimed.key_id!r}")

    def _has_key_that_signed(self, claimed: Claimed) -> bool:
        """Returns False if the token may be signed with a key that we have not fetched yet."""
        if any(key.signed(claimed) for key in self._keys):
            return True
        if claimed.key_id and any(key.id == claimed.key_id for key in self._keys):
            raise BadToken("its signature is wrong")
        return False

    async def _await_fresh_keys(self) -> None:
        just_failed = self._is_down and self._cooldown_left() > 0
        if not just_failed:
            await asyncio.shield(self._begin_fetch())
        if self._is_down:
            raise KeysUnavailable

    def _cooldown_left(self) -> float:
        return max(0, self._tried_at + COOLDOWN_SECONDS - time.monotonic())

    def _begin_fetch(self) -> asyncio.Task[None]:
        if self._fetching is None or self._fetching.done():
            self._fetching = asyncio.create_task(self._fetch())
        return self._fetching

    async def _fetch(self) -> None:
        await asyncio.sleep(self._cooldown_left())
        try:
            async with asyncio.timeout(FETCH_SECONDS):  # the client's own timeout is for each read
                self._keys = await asyncio.to_thread(self._download)
        except Exception as error:
            self._is_down = True
            self._log.warn("The issuer's keys cannot be fetched", type_and_message(error))
        else:
            self._is_down = False
            self._fetched_at = time.monotonic()
        self._tried_at = time.monotonic()

    def _download(self) -> list[_Key]:
        """PyJWT's own reading drops a key with no id, and takes an RSA key with no algorithm to be for RS256."""
        keys = list(_signing_keys(self._client.fetch_data().get("keys", ())))
        if not keys:
            raise ValueError("the JWKS URL gave no signing key")
        return keys


def _signing_keys(published: Iterable[Any]) -> Iterator[_Key]:
    for jwk in published:
        if isinstance(jwk, dict) and jwk.get("use", "sig") == "sig":
            with suppress(jwt.PyJWTError, KeyError, TypeError, ValueError):  # one odd key does not spoil the rest
                yield _Key(jwt.PyJWK(jwk).key, jwk.get("kid"), jwk.get("alg"))
