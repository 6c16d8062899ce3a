"""What users declare, and which rows a call counts in."""

import hashlib
import inspect
import itertools
import json
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, NamedTuple, TypeAlias
from uuid import UUID

from durabridge.contract import Identity, SetupError
from durabridge.stores import NOBODY, Owner

Use: TypeAlias = Literal["steps", "tasks"]


@dataclass(frozen=True, slots=True)
class Limit:
    """At most `per_minute` starts in any minute and `at_once` under way, in all workers. See `docs/guides/limits.md`.

    With a `key`, each tenant, each owner, or each value of a function of the call's arguments has that much.
    """

    name: str
    _: KW_ONLY
    per_minute: int | None = None
    at_once: int | None = None
    key: Literal["tenant", "owner"] | Callable[..., Any] | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and re.fullmatch(r"[A-Za-z0-9_.:/-]{1,128}", self.name)):
            raise ValueError(f"A limit's name is 1 to 128 ASCII letters, digits or _.:/-, not {self.name!r}.")
        for option, number in (("per_minute", self.per_minute), ("at_once", self.at_once)):
            if not (number is None or (type(number) is int and number >= 1)):
                raise ValueError(f"{option} of limit {self.name!r} is a whole number of at least 1, not {number!r}.")
        if not (self.per_minute or self.at_once):
            raise ValueError(f"Limit {self.name!r} needs per_minute, at_once or both.")
        is_function = callable(self.key) and not inspect.iscoroutinefunction(self.key)
        if not (is_function or self.key in (None, "tenant", "owner")):
            raise ValueError(
                f"key of limit {self.name!r} is 'tenant', 'owner' or a plain function of the call's arguments, "
                f"not {self.key!r}."
            )


Limits: TypeAlias = Limit | Sequence[Limit] | None


class LimitRule(NamedTuple):
    """A limit as it applies to one call. `row` is the key of its tally. Rules are taken in their sorted order."""

    rank: int
    row: str
    name: str
    per_minute: int | None = None
    at_once: int | None = None
    per: Literal["", "tenant", "owner"] = ""


class Declared:
    """The limits that an app has used. A name is one limit, for either steps or tasks."""

    def __init__(self) -> None:
        self._by_name: dict[str, tuple[Limit, Use]] = {}
        self._inside: dict[str, set[str]] = {}  # the limits that have been waited for while each was held

    def nest(self, held: Sequence[LimitRule], wanted: Sequence[LimitRule], call: str) -> None:
        """Refuse a call inside a step that holds permits, if such steps could deadlock."""
        for outer, inner in itertools.product(held, wanted):
            if inner.at_once and outer.name in self._below(inner.name):
                raise RuntimeError(
                    f"{call!r} has the limit {inner.name!r}, and is inside a step that holds a permit of "
                    f"{outer.name!r}. Such steps could wait for each other. Take the limit off the outer step."
                )
            if inner.at_once:
                self._inside.setdefault(outer.name, set()).add(inner.name)

    def _below(self, name: str) -> set[str]:
        return {name}.union(*map(self._below, self._inside.get(name, ())))

    def add(self, limits: Iterable[Limit], use: Use) -> None:
        for limit in limits:
            first, first_use = self._by_name.setdefault(limit.name, (limit, use))
            if _terms(first) != _terms(limit):
                raise SetupError(f"Two different limits are named {limit.name!r}: {first} and {limit}. Share one.")
            if first_use != use:
                raise SetupError(
                    f"Limit {limit.name!r} is on both a task and a step, so a task could wait for a permit that it "
                    "holds itself. Give each a limit of its own."
                )


def limits_in(*options: Any) -> tuple[Limit, ...]:
    """Flatten one or more `limit=` options."""
    limits: list[Limit] = []
    for option in options:
        if option is None:
            continue
        listed = option if isinstance(option, list | tuple) else (option,)
        if not all(isinstance(it, Limit) for it in listed):
            raise TypeError(f"limit takes a Limit or a list of them, such as Limit('api', at_once=5), not {option!r}.")
        limits += listed
    return tuple(limits)


def step_rules(
    limits: Iterable[Limit], owner: Identity, fn: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[LimitRule, ...]:
    """Make a step's rules. Keyed ones come first, so a call that waits for its key holds no shared permit."""
    rules = set()
    for limit in limits:
        if callable(limit.key):
            args, keywords = with_defaults(fn, args, keywords)
        row = _row("steps", limit.name, _key(limit, owner, args, keywords))
        rules.add(LimitRule(0 if limit.key else 1, row, limit.name, limit.per_minute, limit.at_once, _per(limit)))
    return tuple(sorted(rules))


def task_rules(
    limits: Iterable[Limit], owner: Identity, arguments: Mapping[str, Any], *, is_first_run: bool
) -> tuple[LimitRule, ...]:
    """Make a task's rules. The rate has its own row, so that a task that has begun never waits behind new ones."""
    rules = set()
    for limit in limits:
        rank = 2 if limit.key else 4  # after the ranks of steps, which are 0 and 1
        key = _key(limit, owner, (), arguments)
        if limit.per_minute and is_first_run:
            row = _row("tasks begun", limit.name, key)
            rules.add(LimitRule(rank, row, limit.name, per_minute=limit.per_minute, per=_per(limit)))
        if limit.at_once:
            row = _row("tasks running", limit.name, key)
            rules.add(LimitRule(rank + 1, row, limit.name, at_once=limit.at_once, per=_per(limit)))
    return tuple(sorted(rules))


def holder_of(rule: LimitRule, owner: Identity) -> Owner:
    """Return the owner of a rule's row, which is erased when that owner is."""
    return Owner(owner.tenant_id, owner.actor_id if rule.per == "owner" else "") if rule.per else NOBODY


def name_in_line(tenant: str) -> str:
    """Name a tenant in a tally, without revealing its id."""
    return hashed(tenant)[:12]


def hashed(*parts: Any) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:32]


def _row(counted: str, name: str, key: Any) -> str:
    return f"{hashed(counted, name, key)}-limit"


def _per(limit: Limit) -> Literal["", "tenant", "owner"]:
    return "" if limit.key is None or callable(limit.key) else limit.key


def _terms(limit: Limit) -> tuple[object, ...]:
    """Return what two limits of one name must share. A key is compared by its code, as a lambda is made anew."""
    return limit.per_minute, limit.at_once, getattr(limit.key, "__code__", limit.key)


def with_defaults(
    fn: Callable[..., Any], args: Sequence[Any], keywords: Mapping[str, Any]
) -> tuple[Sequence[Any], Mapping[str, Any]]:
    """Add a function's default values to a call's arguments."""
    try:
        bound = inspect.signature(fn).bind(*args, **keywords)
    except ValueError:  # a built-in with no signature
        return args, keywords
    bound.apply_defaults()
    return bound.args, bound.kwargs


def _key(limit: Limit, owner: Identity, args: Sequence[Any], keywords: Mapping[str, Any]) -> Any:
    if not callable(limit.key):
        return {None: None, "tenant": [owner.tenant_id], "owner": [owner.tenant_id, owner.actor_id]}[limit.key]
    try:
        key = limit.key(*args, **keywords)
    except Exception as error:
        raise TypeError(f"The key of limit {limit.name!r} failed on the call's arguments: {error!r}") from error
    parts = key if isinstance(key, tuple) else (key,)
    if not all(isinstance(it, str | int | UUID | None) for it in parts):
        raise TypeError(
            f"The key of limit {limit.name!r} must give text, a whole number, a UUID or a tuple of them, "
            f"not a {type(key).__name__}."
        )
    return parts
