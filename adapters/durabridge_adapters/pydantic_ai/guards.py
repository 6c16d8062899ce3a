"""Whether something may still reject or rewrite the model's text. If so, none of it is streamed.

Pydantic AI has no public way to ask for an agent's validators, for the hooks in a `Hooks`, or for a fallback's
judges. This file alone reads private attributes, and takes one that is missing for a guard.
"""

from typing import Any, Final

from pydantic_ai import RunContext
from pydantic_ai.capabilities import (
    AbstractCapability,
    Hooks,
    ModelFallback,
    RaiseContentFilterError,
    WrapperCapability,
)
from pydantic_ai.models import Model
from pydantic_ai.models.fallback import FallbackModel
from pydantic_ai.models.function import FunctionModel
from pydantic_ai.models.wrapper import WrapperModel

from durabridge_adapters.pydantic_ai.running import leaves_of

_HOOKS: Final = (
    *("after_model_request", "wrap_model_request", "after_run", "wrap_run", "after_node_run", "wrap_node_run"),
    *("before_output_process", "after_output_process", "wrap_output_process", "wrap_run_event_stream"),
)


def may_change_the_answer(ctx: RunContext[Any]) -> bool:
    return has_validators(ctx) or any(map(_is_guard, capabilities_of(ctx)))


def can_stream(model: Model) -> bool:
    """False if a model overrides `request` and not `request_stream`, since a stream would bypass the override."""
    methods = next(vars(kind) for kind in type(model).__mro__ if {"request", "request_stream"} & vars(kind).keys())
    if "request_stream" not in methods:
        return False
    if isinstance(model, WrapperModel):
        return can_stream(model.wrapped)
    if isinstance(model, FallbackModel):
        return not _judges_responses(model) and all(map(can_stream, model.models))
    return not isinstance(model, FunctionModel) or model.stream_function is not None


def has_validators(ctx: RunContext[Any]) -> bool:
    return bool(getattr(ctx.agent, "_output_validators", True))


def capabilities_of(ctx: RunContext[Any]) -> list[AbstractCapability[Any]]:
    return leaves_of(ctx.root_capability) if ctx.root_capability else []


def _is_guard(capability: AbstractCapability[Any]) -> bool:
    if any(is_users_own(getattr(type(capability), hook)) for hook in _HOOKS):
        return True
    if isinstance(capability, WrapperCapability):
        return any(map(_is_guard, leaves_of(capability.wrapped)))
    if isinstance(capability, Hooks):
        return any(hook in _HOOKS for hook in getattr(capability, "_registry", _HOOKS))
    if isinstance(capability, ModelFallback):
        return _judges_responses(capability)
    return isinstance(capability, RaiseContentFilterError)


def is_users_own(hook: Any) -> bool:
    return not hook.__module__.startswith(("pydantic_ai.", "durabridge_adapters."))


def _judges_responses(fallback: Any) -> bool:
    return bool(getattr(getattr(fallback, "_predicates", None), "response_handlers", True))
