"""Who is calling, and how a server finds out."""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import TypeAlias


@dataclass(frozen=True, slots=True)
class Identity:
    """A caller. The tenant and the actor together own a task; scopes are for the host's policy.

    A request that is still open at `expires_at` (Unix seconds) is ended.
    """

    tenant_id: str
    actor_id: str
    scopes: tuple[str, ...] = ()
    expires_at: float | None = field(default=None, compare=False)

    def __post_init__(self) -> None:
        # An authenticator that passed on a missing claim would merge all such callers into one owner.
        for name, value in (("tenant_id", self.tenant_id), ("actor_id", self.actor_id)):
            if not isinstance(value, str) or not value:
                raise ValueError(f"Identity.{name} must be a non-empty string, not {value!r}.")
        if isinstance(self.scopes, str):
            raise ValueError("Identity.scopes is a sequence of strings, not one string.")
        object.__setattr__(self, "scopes", tuple(self.scopes))

    def is_same_actor(self, other: "Identity") -> bool:
        return self.tenant_id == other.tenant_id and self.actor_id == other.actor_id


@dataclass(frozen=True, slots=True)
class Credentials:
    """What a caller presented: the bearer token, if any, and the headers under lower-case names."""

    token: str | None = field(repr=False)
    headers: Mapping[str, str] = field(default_factory=dict, repr=False)


Authenticator: TypeAlias = Callable[[Credentials, str], Awaitable[Identity | None]]
"""Maps credentials and an audience (the name of the bridge that was called) to a caller, or to None."""
