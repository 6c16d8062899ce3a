"""A check is a function with a docstring, registered for each protocol with the rule that it tests there."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Final, Literal, TypeVar

from durabridge_conformance.probe import Probe

Level = Literal["must", "should", "promise"]
Body = TypeVar("Body", bound=Callable[[Any], Awaitable[None]])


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
    protocol: str
    name: str
    rule: Rule
    body: Callable[[Probe[Any]], Awaitable[None]]

    @property
    def id(self) -> str:
        return f"{self.protocol}.{self.name}"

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


def check(name: str, every: Rule | None = None, **rules: Rule) -> Callable[[Body], Body]:
    """`every` is the rule on the protocols that have none of their own."""

    def register(body: Body) -> Body:
        for protocol in ("a2a", "mcp", "control"):
            if rule := rules.get(protocol, every):
                CHECKS.append(Check(protocol, name, rule, body))
        return body

    return register
