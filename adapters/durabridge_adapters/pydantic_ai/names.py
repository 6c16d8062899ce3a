"""The names of the tools that can be seen before a run, so that a misspelt one in the options is noticed."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pydantic_ai import (
    AbstractToolset,
    CombinedToolset,
    ExternalToolset,
    FunctionToolset,
    PrefixedToolset,
    RenamedToolset,
    WrapperToolset,
)
from pydantic_ai.agent import AbstractAgent

from durabridge_adapters.pydantic_ai.running import leaves_of


def tool_names(top: AbstractAgent[Any, Any]) -> set[str]:
    """With those of the agents that its functions refer to by a variable."""
    agents = [top]
    for agent in agents:
        for function in _functions(agent):
            agents += [it for it in _agents_in(function) if not any(it is known for known in agents)]
    return {name for agent in agents for toolset in agent.toolsets for name in _names(toolset)}


def _names(toolset: AbstractToolset[Any]) -> list[str]:
    match toolset:
        case FunctionToolset():
            return list(toolset.tools)
        case ExternalToolset():
            return [it.name for it in toolset.tool_defs]
        case CombinedToolset():
            return [name for member in toolset.toolsets for name in _names(member)]
        case PrefixedToolset():
            return [form for name in _names(toolset.wrapped) for form in (name, f"{toolset.prefix}_{name}")]
        case RenamedToolset():
            return [*toolset.name_map, *_names(toolset.wrapped)]
        case WrapperToolset():
            return _names(toolset.wrapped)
    return []


def _functions(agent: AbstractAgent[Any, Any]) -> Iterator[Any]:
    for toolset in agent.toolsets:
        for leaf in leaves_of(toolset):
            if isinstance(leaf, FunctionToolset):
                yield from (tool.function for tool in leaf.tools.values())
    outputs: Any = agent.output_type
    yield from outputs if isinstance(outputs, list | tuple) else [outputs]


def _agents_in(function: Any) -> list[AbstractAgent[Any, Any]]:
    with suppress(TypeError, ValueError):  # it is no plain function, or a variable is not set yet
        found = inspect.getclosurevars(inspect.unwrap(function))
        return [it for it in (*found.nonlocals.values(), *found.globals.values()) if isinstance(it, AbstractAgent)]
    return []
