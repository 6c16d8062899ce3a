"""Operators: who counts as one, and what a bridge may do for them.

An operator sees every tenant, so no configuration mistake may turn a user into one. If the operators' and the users'
authenticators visibly share credentials, the app refuses to start. But an authenticator can be any code, so each
operator's request is also tried on the users' authenticator, and is refused if that would accept it too.
"""

import secrets
from collections import UserDict
from collections.abc import AsyncGenerator, Callable, Collection, Hashable, Mapping
from dataclasses import dataclass
from typing import Any, Final, Literal, Protocol

from durabridge.contract import Authenticator, Credentials, Identity, Page, SetupError, State, TaskKey, Unavailable
from durabridge.server.auth import TurnedAway, schemes_of, takes
from durabridge.server.auth_log import AuthLog, postponing_refusals

AUDIENCE: Final = "operator"

_SHARED: Final = "the users' authenticator takes these credentials too. An operator needs a token of their own"
_BY_PROXY: Final = (
    "the users' authenticator takes this request whatever its secret is. "
    "If a proxy adds a header that signs users in, give operators a route that does not add it"
)

Position = tuple[float, str]


class Operator(Protocol):
    """What one operator can do. The engine implements it, and its results are ready to be sent as JSON."""

    @property
    def name(self) -> str: ...

    async def find(self, id: str) -> TaskKey: ...

    async def tasks(
        self, states: Collection[State], limit: int, before: Position | None, search: str = "", **filters: str | None
    ) -> Page[Any]: ...

    async def overview(self) -> object: ...

    async def usage(self, tenant: str) -> object: ...

    async def audit_log(self, task: str, limit: int, before: Position | None) -> Page[Any]: ...

    async def show(self, key: TaskKey) -> object: ...

    async def show_values(self, key: TaskKey, reason: str) -> object: ...

    def approvals_csv(
        self, reason: str, tenant: str | None, since: float | None, until: float | None
    ) -> AsyncGenerator[bytes]: ...

    async def cancel(self, key: TaskKey, reason: str) -> object: ...

    async def resume(self, key: TaskKey, reason: str) -> object: ...

    async def resolve(
        self, key: TaskKey, reason: str, action: str, outcome: Literal["done", "failed"], given: Any
    ) -> object: ...

    async def retry(
        self,
        key: TaskKey,
        reason: str,
        *,
        is_dry: bool,
        version: str | None,
        keep_done: bool,
        keep_failures: bool,
        changed_children: Literal["block", "keep", "start"],
    ) -> object: ...


@dataclass(frozen=True, slots=True)
class Operators:
    """`named` returns an `Operator` whose actions go into the audit log under that name."""

    auth: Authenticator
    named: Callable[[str], Operator]


def require_apart(operators: Authenticator, users: Authenticator | None) -> None:
    if not callable(operators):
        raise SetupError("operators must be an authenticator, such as StaticTokens({...}).")
    shared: set[Hashable] = takes(operators) & takes(users) if users is not None else set()
    if shared:
        raise SetupError(
            "The operators' authenticator takes credentials that the users' takes too. "
            "Give operators tokens of their own, or JWTs for an audience of their own."
        )


class OperatorsOnly:
    """Wraps the operators' authenticator, and refuses every caller who is also a user of one of the `bridges`."""

    def __init__(self, operators: Authenticator, users: Authenticator | None, bridges: Collection[str]) -> None:
        self._operators = operators
        self._users = users
        self._bridges = bridges
        self._log = AuthLog()
        self._headers = [it.header.lower() for it in (*schemes_of(operators), *schemes_of(users)) if it.header]
        self._made_up = secrets.token_hex(16)

    async def __call__(self, credentials: Credentials, audience: str) -> Identity | None:
        """Only a caller whom the operators' authenticator knows is told why it is refused."""
        identity = await self._operators(credentials, audience)
        if not identity:
            return None
        with postponing_refusals() as refusals:
            objection = await self._objection(credentials, audience)
            refusals.clear()  # refusals are the expected outcome here, so they are not logged
        if objection:
            self._log.warn("An operator's credentials were refused", objection)
            raise TurnedAway(f"You are not let in as an operator, because {objection}.")
        return identity

    async def _objection(self, credentials: Credentials, audience: str) -> str | None:
        if self._users is None:  # then every program on this machine is a user, and can send any header
            guessed = await self._operators(self._with_secret(credentials, self._made_up), audience)
            return "the operators' authenticator takes this request with a made-up secret too" if guessed else None
        try:
            for bridge in self._bridges:
                if objection := await self._as_user(self._users, credentials, bridge):
                    return objection
        except Unavailable:
            raise
        except Exception as error:
            return f"the users' authenticator raised {type(error).__name__}, where it must return None for a stranger"
        return None

    async def _as_user(self, users: Authenticator, credentials: Credentials, bridge: str) -> str | None:
        """A user's key is still a user's if it is sent as a bearer token, or in another header."""
        headers = _Watched(credentials.headers)
        if await users(Credentials(credentials.token, headers), bridge):
            return _BY_PROXY if await users(self._with_secret(credentials, self._made_up), bridge) else _SHARED
        for secret in filter(None, {credentials.token, *map(credentials.headers.get, self._headers)}):
            if await users(self._with_secret(credentials, secret), bridge):
                return _SHARED
            for name in headers.read - {"authorization", *self._headers}:
                if await self._is_key_in(name, secret, users, credentials, bridge):
                    return _SHARED
        return None

    async def _is_key_in(self, name: str, secret: str, users: Authenticator, sent: Credentials, bridge: str) -> bool:
        """Whether `users` accepts the secret in a header that it did not declare, and refuses a made-up one there."""
        guess, real = (Credentials(sent.token, {**sent.headers, name: it}) for it in (self._made_up, secret))
        try:
            return not await users(guess, bridge) and bool(await users(real, bridge))
        except ValueError:  # it holds something else, such as a number or an address
            return False

    def _with_secret(self, credentials: Credentials, secret: str) -> Credentials:
        carriers = {"authorization": f"Bearer {secret}", **dict.fromkeys(self._headers, secret)}
        return Credentials(secret, {**credentials.headers, **carriers})


class _Watched(UserDict[str, str]):
    """Headers that note which names are looked up."""

    def __init__(self, headers: Mapping[str, str]) -> None:
        super().__init__(headers)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> str:
        self.read.add(name)
        return self.data[name]

    def __contains__(self, name: object) -> bool:
        self.read.add(str(name))
        return name in self.data
