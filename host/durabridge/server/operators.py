"""Operators: who counts as one, and what a bridge may do for them.

An operator sees every tenant, so no mistake in the set-up may make a user one. Two authenticators that plainly overlap
are refused at the start. Others can be any code, so on each request the users' authenticator is asked too, and
credentials that it would take are never an operator's.
"""

import secrets
from collections.abc import AsyncGenerator, Callable, Collection, Hashable, Iterator
from dataclasses import dataclass
from typing import Any, Final, Literal, Protocol

from durabridge.contract import Authenticator, Credentials, Identity, Page, SetupError, State, TaskKey, Unavailable
from durabridge.server.auth import schemes_of, takes
from durabridge.server.auth_log import AuthLog, postponing_refusals

AUDIENCE: Final = "operator"

Position = tuple[float, str]


class Operator(Protocol):
    """What one operator can do. The engine has it, and what it gives is ready to be sent as JSON."""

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
    """`named` gives the operator whose deeds are recorded under that name."""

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
    """The operators' authenticator, less every caller who is a user of one of the `bridges`."""

    def __init__(self, operators: Authenticator, users: Authenticator | None, bridges: Collection[str]) -> None:
        self._operators = operators
        self._users = users
        self._bridges = bridges
        self._log = AuthLog()
        self._headers = [it.header.lower() for it in (*schemes_of(operators), *schemes_of(users)) if it.header]

    async def __call__(self, credentials: Credentials, audience: str) -> Identity | None:
        identity = await self._operators(credentials, audience)
        if not identity:
            return None
        with postponing_refusals() as refusals:
            objection = await self._objection(credentials, audience)
            refusals.clear()  # they are what we hope for
        if objection:
            self._log.warn("An operator's credentials were refused", objection)
            return None
        return identity

    async def _objection(self, credentials: Credentials, audience: str) -> str | None:
        if self._users is None:  # then every program on this machine is a user, and can send any header
            guessed = await self._operators(self._with_secret(credentials, secrets.token_hex(16)), audience)
            return "the operators' authenticator takes them with a made-up secret too" if guessed else None
        try:
            for bridge in self._bridges:
                for form in self._forms(credentials):
                    if await self._users(form, bridge):
                        return "the users' authenticator takes them too"
        except Unavailable:
            raise
        except Exception as error:
            return f"the users' authenticator raised {type(error).__name__}, where it must return None for a stranger"
        return None

    def _forms(self, credentials: Credentials) -> Iterator[Credentials]:
        """A user's key is still a user's if it is sent as a bearer token, or in another header."""
        yield credentials
        for secret in {credentials.token, *map(credentials.headers.get, self._headers)}:
            if secret:
                yield self._with_secret(credentials, secret)

    def _with_secret(self, credentials: Credentials, secret: str) -> Credentials:
        carriers = {"authorization": f"Bearer {secret}", **dict.fromkeys(self._headers, secret)}
        return Credentials(secret, {**credentials.headers, **carriers})
