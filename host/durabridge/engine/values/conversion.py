"""Converting a value that is not of its annotation's type, such as a dict under `-> Order`. Pydantic does the work."""

import copy
import json
from collections import deque
from collections.abc import Iterator, Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError
from pydantic_core import to_json

from durabridge.engine.values.classes import field_names, state_of
from durabridge.engine.values.forms import are_identical
from durabridge.engine.values.plain_data import flatten
from durabridge.engine.values.problems import CannotKeep, Path, invalid
from durabridge.engine.values.sameness import same


def convert(boxed: TypeAdapter[Any], value: Any, path: Path) -> Any:
    """Convert a value. Raises ValidationError, whose locations start with the box's index, as the adapter's own do."""
    try:
        return _convert(boxed, value, path)
    except ValidationError as error:
        raise invalid(((0, *path, *it["loc"][1:]), it["type"], it["msg"]) for it in error.errors()) from None


def is_validated_again(instance: Any) -> bool:
    """Whether pydantic would run validators on this finished instance, and so might change it a second time."""
    decorators = getattr(instance, "__pydantic_decorators__", None)
    if decorators is None:
        return False
    config = getattr(instance, "model_config", None) or getattr(instance, "__pydantic_config__", {})
    has_validators = any(it.info.mode != "before" for it in decorators.model_validators.values())
    return has_validators or config.get("revalidate_instances", "never") != "never"


def instances_in(value: Any, *, nested: bool = False) -> Iterator[Any]:
    """The models and dataclasses in a value's containers, and with `nested` those in their fields too."""
    if value is None or type(value) in (str, int, float, bool):
        return
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list | tuple | set | frozenset | deque):
        for item in value:
            yield from instances_in(item, nested=nested)
    elif _is_instance(value):
        yield value
        if nested:
            yield from instances_in(state_of(value), nested=True)


def _is_instance(value: Any) -> bool:
    return isinstance(value, BaseModel) or field_names(type(value)) is not None


def _convert(boxed: TypeAdapter[Any], value: Any, path: Path) -> Any:
    if _is_json(value):  # as JSON, so that a strict model takes a date as a string
        return boxed.validate_json(json.dumps([value]), by_name=True)[0]
    if _is_instance(value):  # of another class, so only its fields can be of use
        value = _fields_of(value)
    if list(instances_in(value)):
        return _around_instances(boxed, value, path)
    try:
        return boxed.validate_python((value,), by_name=True)[0]
    except ValidationError as error:
        try:
            text = to_json([flatten(value, path)])
        except ValueError:
            raise error from None
    return boxed.validate_json(text, by_name=True)[0]


def _fields_of(instance: Any) -> Any:
    if not isinstance(instance, BaseModel):
        return {name: getattr(instance, name) for name in field_names(type(instance)) or () if hasattr(instance, name)}
    fields = dict(instance)
    return fields["root"] if instance.__pydantic_root_model__ else fields


def _around_instances(boxed: TypeAdapter[Any], value: Any, path: Path) -> Any:
    """Convert a container of instances, and fail if that would change any of them.

    Pydantic cannot be told to leave an instance alone, so a copy is converted and then compared with the original.
    """
    if not any(map(is_validated_again, instances_in(value))):
        return boxed.validate_python((value,), by_name=True)[0]
    twins: dict[int, Any] = {}
    converted = boxed.validate_python((copy.deepcopy(value, twins),), by_name=True)[0]
    kept = {id(it): it for it in instances_in(converted, nested=True)}
    for instance in filter(is_validated_again, instances_in(value)):
        twin = twins[id(instance)]
        is_kept = id(twin) in kept or any(same(instance, it) for it in kept.values())
        if not (is_kept and same(instance, twin)):
            name = type(instance).__qualname__
            raise CannotKeep(f"Converting it would validate a {name} twice. Return the annotated type itself.", path)
    return converted


def _is_json(value: Any) -> bool:
    try:
        return are_identical(value, json.loads(json.dumps(value)))
    except (TypeError, ValueError):
        return False
