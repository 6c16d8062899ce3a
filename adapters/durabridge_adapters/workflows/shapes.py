"""Turns a function's parameters into a JSON Schema, and JSON data into that function's arguments."""

import inspect
import json
from collections.abc import Callable
from dataclasses import is_dataclass
from typing import Any, Self

from pydantic import BaseModel, PydanticUserError, TypeAdapter, ValidationError
from typing_extensions import is_typeddict

from durabridge import SetupError
from durabridge.contract import Schema


class Misfit(ValueError):
    """Data does not have its type. The text is for whoever sent it."""


class Shape:
    """A type, as clients send it."""

    def __init__(self, type: Any) -> None:
        self._adapter = TypeAdapter(type)
        self.schema: Schema = self._adapter.json_schema()
        if reference := self.schema.pop("$ref", None):  # a type that contains itself
            self.schema |= self.schema["$defs"][reference.rpartition("/")[2]]

    def read(self, data: Any) -> Any:
        try:
            return self._adapter.validate_json(json.dumps(data))
        except ValidationError as error:
            faults = [": ".join([*map(str, it["loc"]), it["msg"]]) for it in error.errors()]
            raise Misfit("; ".join(faults)) from None


class Parameters:
    """Parameters as the properties of one object. If the only one is a dataclass or a model, its fields are."""

    def __init__(self, signature: inspect.Signature) -> None:
        fixed = [it for it in signature.parameters.values() if it.kind not in (it.VAR_POSITIONAL, it.VAR_KEYWORD)]
        self.types = {it.name: _or_any(it.annotation) for it in fixed}
        self.returns = _or_any(signature.return_annotation)
        self._signature = inspect.Signature(fixed)
        self._is_record = len(fixed) == 1 and _is_record(fixed[0].annotation)

    @classmethod
    def of(cls, fn: Callable[..., Any], *, without_self: bool = False) -> Self:
        try:
            signature = inspect.signature(fn, eval_str=True)
        except NameError as error:
            raise SetupError(f"The annotations of {fn.__qualname__} cannot be read: {error}.") from error
        return cls(signature.replace(parameters=list(signature.parameters.values())[int(without_self) :]))

    def shape(self) -> Shape:
        try:
            shape = Shape(next(iter(self.types.values())) if self._is_record else self._collector())
        except PydanticUserError as error:
            cause = error.message.partition(". ")[0]
            raise SetupError(f"{cause}. Give the workflow `arguments=`, and app.add() `input=`.") from error
        shape.schema.setdefault("additionalProperties", False)
        return shape

    def bind(self, read: Any) -> inspect.BoundArguments:
        """`read` is what the shape made of the data."""
        values = dict.fromkeys(self.types, read) if self._is_record else read
        return inspect.BoundArguments(self._signature, values)

    def _collector(self) -> Callable[..., dict[str, Any]]:
        """A function with these parameters that returns its arguments. pydantic can use that as a type, with its
        defaults.
        """

        def collect(**values: Any) -> dict[str, Any]:
            return values

        named = [it.replace(kind=it.KEYWORD_ONLY) for it in self._signature.parameters.values()]
        vars(collect)["__signature__"] = inspect.Signature(named)
        collect.__annotations__ = dict(self.types)
        return collect


def _or_any(annotation: Any) -> Any:
    return Any if annotation is inspect.Signature.empty else annotation


def _is_record(kind: Any) -> bool:
    if not isinstance(kind, type):
        return False
    if issubclass(kind, BaseModel):
        return not kind.__pydantic_root_model__
    return is_dataclass(kind) or is_typeddict(kind)
