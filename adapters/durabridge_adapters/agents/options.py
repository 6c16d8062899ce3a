"""The options of `app.add(agent, ...)` and `run_agent(...)`, checked before any turn runs."""

import difflib
import inspect
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, TypedDict

from durabridge import Approval, Limit, Retry, SetupError
from durabridge_adapters.agents.failures import RETRY
from durabridge_adapters.agents.usage import Price


class AgentOptions(TypedDict, total=False):
    """`docs/guides/agents.md` explains each."""

    deps: Any
    config: Any
    actions: Iterable[str]
    idempotent: Iterable[str]
    approvers: Mapping[str, Iterable[str] | None]
    approval_timeout: float | None
    model_retry: Retry
    model_limit: Limit | None
    prices: Mapping[str, Price]
    stream: bool


@dataclass(frozen=True, slots=True)
class Tools:
    """The names of the tools of an agent and of its sub-agents.

    They are not `complete` if more may turn up while it runs, as those of an MCP server do.
    """

    names: Collection[str]
    complete: bool


class Rules:
    """The options, with their defaults."""

    def __init__(self, options: AgentOptions, tools: Tools) -> None:
        self.deps, self.config = options.get("deps"), options.get("config")
        self.idempotent = _names("idempotent", options.get("idempotent", ()))
        self.actions = _names("actions", options.get("actions", ())) | self.idempotent
        self.approvers = _approvers(options.get("approvers", {}))
        self.approval_timeout = options.get("approval_timeout")
        self.model_retry = options.get("model_retry", RETRY)
        self.model_limit = options.get("model_limit")
        self.prices = options.get("prices", {})
        self.stream = options.get("stream", True)

        if inspect.iscoroutinefunction(self.deps) or inspect.iscoroutinefunction(self.config):
            raise SetupError("deps= and config= take a plain function. To await first, use run_agent() in a task.")
        if not isinstance(self.model_retry, Retry):
            raise SetupError(f"model_retry= takes a Retry, such as Retry(attempts=3), not {self.model_retry!r}.")
        if not (isinstance(self.prices, Mapping) and all(isinstance(it, Price) for it in self.prices.values())):
            raise SetupError('prices= is like {"my-model": Price(input=0.5, output=2)}, in dollars a million tokens.')
        for name in sorted(self.actions | self.approvers.keys()):
            _check_known(name, tools)


def _names(option: str, given: Iterable[str]) -> frozenset[str]:
    names = [given] if isinstance(given, str) else list(given)
    for name in names:
        if not isinstance(name, str):
            raise SetupError(f'{option}= takes the names of tools, such as ["refund"], not {name!r}.')
    return frozenset(names)


def _approvers(given: Mapping[str, Iterable[str] | None]) -> dict[str, Iterable[str] | None]:
    if not isinstance(given, Mapping):
        raise SetupError('approvers= names the approvers of each tool, as in {"refund": ["maria"]}.')
    try:
        return {tool: Approval("", approvers=given[tool]).approvers for tool in _names("approvers", given)}
    except ValueError as error:
        raise SetupError(str(error)) from None


def _check_known(name: str, tools: Tools) -> None:
    """Refuses a name that is not a tool's, because a misspelt one would leave the real tool unguarded."""
    if name in tools.names:
        return
    similar = difflib.get_close_matches(name, sorted(tools.names), n=1, cutoff=0.6 if tools.complete else 0.8)
    if similar:
        raise SetupError(f"The agent has no tool named {name!r}. Did you mean {similar[0]!r}?")
    if tools.complete:
        raise SetupError(f"The agent has no tool named {name!r}. It has: {', '.join(sorted(tools.names)) or 'none'}.")
