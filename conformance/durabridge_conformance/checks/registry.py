"""A check is a function with a docstring, registered for each binding with the rule that it tests there."""

import inspect
from collections.abc import Awaitable, Callable, Collection
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Final, Literal, TypeVar

from durabridge_conformance.bindings import MAIN, NO_TASKS, PROTOCOL_OF, UNSPECIFIED
from durabridge_conformance.probe import Probe

Level = Literal["must", "should", "promise"]
Body = TypeVar("Body", bound=Callable[[Any], Awaitable[None]])

WITH_TASKS: Final = tuple(it for it in PROTOCOL_OF if it != NO_TASKS)


@dataclass(frozen=True, slots=True)
class Rule:
    level: Level
    source: str


def must(section: str) -> Rule:
    return Rule("must", section)


def should(section: str) -> Rule:
    return Rule("should", section)


def promise(number: int) -> Rule:
    return Rule("promise", f"Promise {number}")


@dataclass(frozen=True, slots=True)
class Check:
    binding: str
    name: str
    rule: Rule
    body: Callable[[Probe[Any]], Awaitable[None]]

    @property
    def protocol(self) -> str:
        return PROTOCOL_OF[self.binding]

    @property
    def id(self) -> str:
        return f"{self.protocol}.{self.name}" + ("" if self.binding in MAIN else f".{self.binding}")

    def matches(self, pattern: str) -> bool:
        """A pattern is an id, a part of one between dots, or a glob."""
        return any(fnmatchcase(f".{self.id}.", it) for it in (f".{pattern}.", f"*.{pattern}.*"))

    @property
    def title(self) -> str:
        return inspect.getdoc(self.body) or ""

    @property
    def source(self) -> str:
        specification = {"a2a": "A2A 1.0 §", "mcp": "MCP Tasks, "}
        return self.rule.source if self.rule.level == "promise" else specification[self.protocol] + self.rule.source

    @property
    def needs_restart(self) -> bool:
        return self.name.startswith("restart.")


CHECKS: Final[list[Check]] = []


def check(
    name: str,
    every: Rule | None = None,
    *,
    only: Collection[str] = WITH_TASKS,
    but: Collection[str] = (),
    **rules: Rule,
) -> Callable[[Body], Body]:
    """`rules` has a rule by protocol, and `every` is the rule for the others. `only` and `but` name bindings."""

    def register(body: Body) -> Body:
        for binding, protocol in PROTOCOL_OF.items():
            rule = rules.get(protocol, every)
            if rule and binding in only and binding not in but:
                applies = rule.level == "promise" or binding not in UNSPECIFIED
                CHECKS.append(Check(binding, name, rule if applies else promise(8), body))
        return body

    return register
