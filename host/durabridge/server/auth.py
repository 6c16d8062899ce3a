"""Authenticators that need no outside service, and how any authenticator describes itself to clients."""

import hashlib
import re
from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from durabridge.contract import Authenticator, Credentials, Identity, Refused, SetupError, Unavailable
from durabridge.server.auth_log import postponing_refusals


class TurnedAway(Refused):
    """The credentials are valid, and the caller may know why they are refused all the same."""


@dataclass(frozen=True, slots=True)
class Scheme:
    """A way to present credentials: in `header`, or else as a bearer token, perhaps from an OAuth `issuer`.

    `scopes` are what a client should ask that issuer for.
    """

    header: str | None = None
    issuer: str | None = None
    scopes: tuple[str, ...] = ()

    @property
    def name(self) -> str:
        return self.header or "bearer"


def schemes_of(auth: Authenticator | None) -> tuple[Scheme, ...]:
    """An authenticator may list its `schemes`. One that does not is taken to read bearer tokens."""
    return () if auth is None else tuple(getattr(auth, "schemes", [Scheme()]))


def takes(auth: Authenticator) -> set[Hashable]:
    """Two authenticators that have any of these in common take some of the same credentials."""
    return {id(auth), *getattr(auth, "_takes", ())}


class StaticTokens:
    """A fixed table of bearer tokens."""

    schemes = (Scheme(),)

    def __init__(self, tokens: Mapping[str, Identity]) -> None:
        for token, identity in tokens.items():
            if not isinstance(identity, Identity):
                raise SetupError("Each token must map to an Identity(tenant_id=..., actor_id=...).")
            if not (isinstance(token, str) and re.fullmatch(r"[!-~]+", token)):
                raise SetupError(f"The token of {identity.actor_id!r} must be ASCII text with no spaces.")
        # Looked up by hash, so that the time a lookup takes says nothing about a token.
        self._identities = {_hash(token): identity for token, identity in tokens.items()}
        self._takes = self._identities.keys()

    async def __call__(self, credentials: Credentials, audience: str) -> Identity | None:
        return self._identities.get(_hash(credentials.token or ""))


class ApiKeys:
    """A fixed table of keys, sent in a header of their own."""

    def __init__(self, keys: Mapping[str, Identity], header: str = "X-API-Key") -> None:
        if not re.fullmatch(r"[A-Za-z0-9-]+", header):
            raise SetupError(f"{header!r} is not the name of a header.")
        self.schemes = (Scheme(header=header),)
        self._header = header.lower()
        self._keys = StaticTokens(keys)
        self._takes = takes(self._keys)

    async def __call__(self, credentials: Credentials, audience: str) -> Identity | None:
        return await self._keys(Credentials(credentials.headers.get(self._header)), audience)


class AnyOf:
    """The first of several authenticators that knows the caller.

    One that is `Unavailable` keeps out nobody whom another knows. If no other does, the caller is told to try again.
    """

    def __init__(self, *authenticators: Authenticator) -> None:
        self.schemes = tuple(dict.fromkeys(scheme for it in authenticators for scheme in schemes_of(it)))
        self._authenticators = authenticators
        self._takes = {each for it in authenticators for each in takes(it)}

    async def __call__(self, credentials: Credentials, audience: str) -> Identity | None:
        outage: Unavailable | None = None
        with postponing_refusals() as refusals:
            for authenticator in self._authenticators:
                try:
                    identity = await authenticator(credentials, audience)
                except Unavailable as error:
                    outage = error
                    continue
                if identity:
                    refusals.clear()
                    return identity
        if outage:
            raise outage
        return None


def _hash(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
