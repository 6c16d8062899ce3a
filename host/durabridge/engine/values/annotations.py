"""Reading annotations, and the pydantic adapter for one."""

import inspect
import sys
from collections.abc import Awaitable, Callable, Coroutine
from functools import partial
from types import FunctionType, GenericAlias, NoneType, SimpleNamespace, UnionType
from typing import Any, Final, Literal, Union, get_args, get_origin, get_type_hints

from pydantic import ConfigDict, PydanticUserError, TypeAdapter

UNIONS: Final = (Union, UnionType)

_CONFIG: Final = ConfigDict(ser_json_bytes="base64", val_json_bytes="base64", ser_json_inf_nan="constants")
_PLAIN: Final = (Any, None, NoneType, bool, int, float, str, list, dict)


def boxed_adapter(annotation: Any) -> TypeAdapter[Any]:
    """Make an adapter for a 1-tuple of the type, since pydantic takes no config for a bare model or dataclass."""
    boxed: Any = GenericAlias(tuple, (annotation,))
    try:
        return TypeAdapter(boxed, config=_CONFIG)
    except PydanticUserError as error:
        advice = "Use plain data or a model." if error.code == "schema-for-unknown-type" else error.message
        raise TypeError(f"{annotation!r} cannot be stored as JSON. {advice}") from error


def is_plain(annotation: Any) -> bool:
    """Whether it names only JSON's own types, so that validating runs none of the user's code."""
    origin = get_origin(annotation)
    if origin is Literal:
        return all(type(option) in _PLAIN for option in get_args(annotation))
    if origin in (list, dict, *UNIONS):
        return all(map(is_plain, get_args(annotation)))
    return any(annotation is plain for plain in _PLAIN)


def hints_of(cls: type) -> dict[str, Any]:
    """Return a class's annotations, unresolved if they name something out of reach, such as a local class."""
    try:
        return get_type_hints(cls, include_extras=True)
    except (NameError, TypeError, AttributeError):
        pass
    try:
        return {name: hint for base in reversed(cls.__mro__) for name, hint in inspect.get_annotations(base).items()}
    except NameError:
        return {}


def return_type(fn: Callable[..., Any]) -> Any:
    """Evaluate only the return annotation, so that parameters may use names imported for type checking."""
    while isinstance(fn, partial):
        fn = fn.func
    if isinstance(fn, type):
        return Any
    if type(fn) is not FunctionType or hasattr(fn, "__wrapped__"):
        fn = inspect.unwrap(fn if inspect.isroutine(fn) else type(fn).__call__)
    annotation = getattr(fn, "__annotations__", {}).get("return", Any)
    if type(annotation) is type:  # a plain class, in which there is nothing to evaluate
        return annotation
    module = sys.modules.get(getattr(fn, "__module__", ""))
    scope = getattr(fn, "__globals__", vars(module) if module else {})
    try:
        hint = get_type_hints(SimpleNamespace(__annotations__={"it": annotation}), scope, include_extras=True)["it"]
    except NameError as error:
        raise TypeError(f"Cannot resolve the return annotation {annotation!r}. Pass returns=.") from error
    return get_args(hint)[-1] if get_origin(hint) in (Awaitable, Coroutine) else hint
