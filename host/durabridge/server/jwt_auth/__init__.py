"""Bearer tokens that are JWTs. `claims.py` checks what a token says, and `keys.py` checks its signature."""

import itertools
import math
import re
from collections.abc import Sequence
from typing import Final

from durabridge.contract import Credentials, Identity, SetupError
from durabridge.server.auth import Scheme
from durabridge.server.auth_log import AuthLog

ASYMMETRIC: Final = ("RS256", "RS384", "RS512", "PS256", "PS384", "PS512", "ES256", "ES384", "ES512", "EdDSA")
OAUTH_SCOPE_CLAIMS: Final = ("scope", "scp")
LEEWAY_SECONDS: Final = 30

_SCOPE: Final = re.compile(r"[!#-\[\]-~]+")  # RFC 6749, section 3.3


class BadToken(Exception):
    """`reason` is fixed text. `detail` may quote a claim, and never the token."""

    def __init__(self, reason: str, detail: str = "") -> None:
        self.reason = reason
        self.detail = detail


class JWTAuth:
    """Takes the access tokens of `issuer` for `audience`, signed with a key at `jwks_url` or with `key`.

    The actor is the claim `actor_claim`. The tenant is the claim `tenant_claim`, or without one the issuer.
    The caller holds the scopes in `scope_claims`. `scopes` grants nothing: it tells clients what to ask the issuer for.
    A shared secret as `key` needs `algorithms=["HS256"]`. `docs/guides/issuers.md` has recipes.
    """

    def __init__(
        self,
        *,
        issuer: str | Sequence[str],
        audience: str | Sequence[str],
        jwks_url: str | None = None,
        key: str | bytes | None = None,
        algorithms: Sequence[str] = ASYMMETRIC,
        tenant_claim: str | None = None,
        actor_claim: str = "sub",
        scope_claims: str | Sequence[str] = OAUTH_SCOPE_CLAIMS,
        scopes: str | Sequence[str] = (),
        leeway: float = LEEWAY_SECONDS,
        allow_id_tokens: bool = False,
    ) -> None:
        # PyJWT is slow to import. Importing it here delays neither a request nor an app that does not use JWTs.
        from durabridge.server.jwt_auth.claims import ClaimRules
        from durabridge.server.jwt_auth.keys import FixedKey, PublishedKeys

        issuers = _several(issuer)
        audiences = _several(audience)
        advertised = _several(scopes)
        if not (issuers and audiences and all(issuers + audiences)):
            raise SetupError("JWTAuth needs an issuer and an audience, or it would take tokens meant for others.")
        if "none" in algorithms or isinstance(algorithms, str):
            raise SetupError(f"algorithms must be a list of signature algorithms, not {algorithms!r}.")
        if not all(map(_SCOPE.fullmatch, advertised)):
            raise SetupError(f"Give each scope by itself, in ASCII with no spaces or quotes, not {scopes!r}.")
        if not 0 <= leeway < math.inf:
            raise SetupError(f"leeway must be a number of seconds, not {leeway!r}.")
        self.schemes = (Scheme(issuer=issuers[0], scopes=advertised),)
        self._takes = set(itertools.product(issuers, audiences))
        self._log = AuthLog()
        self._rules = ClaimRules(
            issuers=issuers,
            audiences=audiences,
            algorithms=tuple(algorithms),
            tenant_claim=tenant_claim or "iss",
            actor_claim=actor_claim,
            scope_claims=_several(scope_claims),
            leeway=leeway,
            allow_id_tokens=allow_id_tokens,
        )
        self._keys: FixedKey | PublishedKeys
        if jwks_url and not key:
            self._keys = PublishedKeys(jwks_url, self._log)
        elif key and not jwks_url:
            self._keys = FixedKey(key, algorithms)
        else:
            raise SetupError("JWTAuth needs either jwks_url or key.")

    async def __call__(self, credentials: Credentials, audience: str) -> Identity | None:
        """Raises `Unavailable` if the token needs a key that cannot be fetched."""
        if not credentials.token:
            return None
        try:
            # The claims come first, so that junk and other issuers' tokens never wait for keys or cause a fetch.
            claimed = self._rules.read(credentials.token)
            await self._keys.verify(claimed)
        except BadToken as bad:
            self._log.refused(f"A token was refused, because {bad.reason}", bad.detail)
            return None
        return claimed.identity


def _several(given: str | Sequence[str] | None) -> tuple[str, ...]:
    return (given,) if isinstance(given, str) else tuple(given or ())
