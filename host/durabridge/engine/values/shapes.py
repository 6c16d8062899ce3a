"""Whether a value fits an annotation, and making it fit.

Validating a whole result would run validators on values that they have already produced. So the annotation is
walked beside the value: a part that already has the annotated type is left alone, and only the other parts go to
pydantic. An instance of a model or a dataclass fits by its class, whatever its fields hold.
"""

import typing
from collections import abc, deque
from functools import cached_property
from types import NoneType
from typing import Annotated, Any, Final, ForwardRef, Literal, TypeVar, get_args, get_origin

from pydantic import TypeAdapter, ValidationError
from pydantic.fields import FieldInfo

from durabridge.engine.values.annotations import UNIONS, boxed_adapter, hints_of
from durabridge.engine.values.conversion import convert
from durabridge.engine.values.problems import Path, invalid, step_to

_COLLECTIONS: Final = (list, tuple, set, frozenset, deque)
_QUALIFIERS: Final = ("Required", "NotRequired", "ReadOnly", "Final")
_LIMITS: Final = ("gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "allow_inf_nan")


class Shape:
    """The base of all shapes. It is used as it is for a plain class, or a type that only pydantic understands."""

    def __init__(self, annotation: Any) -> None:
        self.annotation = annotation
        self.origin: Any = get_origin(annotation) or annotation

    def fits(self, value: Any) -> bool:
        if self.origin is float:  # as for a type checker
            return isinstance(value, float | int)
        try:
            return isinstance(value, self.origin)
        except TypeError:
            return False

    def opens(self, value: Any) -> bool:
        """Whether the value's parts can be made to fit one by one."""
        return False

    def fit(self, value: Any, path: Path = ()) -> Any:
        """Return the value, with any part that does not fit converted. Raises ValidationError."""
        if self.fits(value):
            return value
        if self.opens(value):
            return self.fit_parts(value, path)
        return convert(self._boxed, value, path)

    def fit_parts(self, value: Any, path: Path) -> Any:
        raise NotImplementedError

    @cached_property
    def _boxed(self) -> TypeAdapter[Any]:
        return boxed_adapter(self.annotation)

    @cached_property
    def parts(self) -> list["Shape"]:
        return [shape_of(it) for it in get_args(self.annotation) if it is not ...]


class _Literal(Shape):
    def fits(self, value: Any) -> bool:
        return any(isinstance(value, type(option)) and value == option for option in get_args(self.annotation))


class _Union(Shape):
    def fits(self, value: Any) -> bool:
        return any(member.fits(value) for member in self.parts)

    def opens(self, value: Any) -> bool:
        """Open a union only if just one member could apply. Any real choice is left to pydantic."""
        members = [member for member in self.parts if member.origin not in (NoneType, str, int, float, bool)]
        return len(members) == 1 and members[0].opens(value)

    def fit_parts(self, value: Any, path: Path) -> Any:
        return next(member for member in self.parts if member.opens(value)).fit_parts(value, path)


class _Alias(Shape):
    """Another name for a type. It is opened late, since it may refer to itself."""

    @cached_property
    def inner(self) -> Shape:
        target = getattr(self.origin, "__supertype__", None) or self.origin.__value__
        arguments = get_args(self.annotation)
        return shape_of(target[arguments] if arguments else target)

    def fits(self, value: Any) -> bool:
        return self.inner.fits(value)

    def opens(self, value: Any) -> bool:
        return self.inner.opens(value)

    def fit_parts(self, value: Any, path: Path) -> Any:
        return self.inner.fit_parts(value, path)


class _Annotated(Shape):
    """Limits such as `gt` are checked, since they change nothing. Validators run only on what must be converted."""

    @cached_property
    def inner(self) -> Shape:
        return shape_of(get_args(self.annotation)[0])

    @cached_property
    def _limits(self) -> dict[str, Any]:
        marks = FieldInfo.from_annotation(self.annotation).metadata
        return {name: getattr(it, name) for it in marks for name in _LIMITS if getattr(it, name, None) is not None}

    @cached_property
    def _checkers(self) -> dict[type, TypeAdapter[Any]]:
        return {}

    def fits(self, value: Any) -> bool:
        return self.inner.fits(value) and self._is_within_limits(value)

    def opens(self, value: Any) -> bool:
        has_validators = any(hasattr(mark, "func") for mark in get_args(self.annotation)[1:])
        return not has_validators and self.inner.opens(value)

    def fit_parts(self, value: Any, path: Path) -> Any:
        fitted = self.inner.fit_parts(value, path)
        if not self._is_within_limits(fitted):
            raise invalid([((0, *path), "value_error", f"Input should keep to {self._limits}")])
        return fitted

    def _is_within_limits(self, value: Any) -> bool:
        cls = type(value)
        if not self._limits or cls.__module__ not in ("builtins", "decimal", "datetime") or value is None:
            return True
        if cls not in self._checkers:
            limited: Any = Annotated[cls, FieldInfo(**self._limits)]
            self._checkers[cls] = TypeAdapter(limited)
        try:
            self._checkers[cls].validate_python(value)
        except ValidationError:
            return False
        except TypeError:  # a limit that is meant for what a validator makes of the value
            pass
        return True


class _Collection(Shape):
    def fits(self, value: Any) -> bool:
        if not isinstance(value, self.origin) or isinstance(value, abc.Iterator):
            return False
        return all(map(self.parts[0].fits, value))

    def opens(self, value: Any) -> bool:
        return isinstance(value, (*_COLLECTIONS, abc.Iterator, abc.MappingView))

    def fit_parts(self, value: Any, path: Path) -> Any:
        items = [self.parts[0].fit(item, (*path, index)) for index, item in enumerate(value)]
        allowed = [cls for cls in _COLLECTIONS if issubclass(cls, self.origin)] or [list]
        cls = type(value) if type(value) in allowed else allowed[0]
        return cls(items)


class _FixedTuple(Shape):
    def fits(self, value: Any) -> bool:
        if not (isinstance(value, tuple) and self.opens(value)):
            return False
        return all(part.fits(item) for part, item in zip(self.parts, value, strict=True))

    def opens(self, value: Any) -> bool:
        return isinstance(value, list | tuple) and len(value) == len(self.parts)

    def fit_parts(self, value: Any, path: Path) -> Any:
        return tuple(part.fit(value[index], (*path, index)) for index, part in enumerate(self.parts))


class _Mapping(Shape):
    @cached_property
    def parts(self) -> list[Shape]:
        key, item, *_ = (*get_args(self.annotation), Any)  # a Counter names only its keys
        return [shape_of(key), shape_of(item)]

    def fits(self, value: Any) -> bool:
        keys, items = self.parts
        return isinstance(value, self.origin) and all(map(keys.fits, value)) and all(map(items.fits, value.values()))

    def opens(self, value: Any) -> bool:
        return isinstance(value, abc.Mapping) and issubclass(dict, self.origin)

    def fit_parts(self, value: Any, path: Path) -> Any:
        keys, items = self.parts
        fitted = {}
        for key, item in value.items():
            place = (*path, step_to(key))
            new_key = str(key) if keys.origin is str and type(key) is int else keys.fit(key, place)
            if new_key in fitted:
                raise invalid([((0, *place), "value_error", "Two keys would become the same key")])
            fitted[new_key] = items.fit(item, place)
        return fitted


class _TypedDict(Shape):
    @cached_property
    def _fields(self) -> dict[str, Shape]:
        return {name: shape_of(hint) for name, hint in hints_of(self.origin).items()}

    @cached_property
    def _required(self) -> set[str]:
        """The required keys. `__required_keys__` overlooks a `NotRequired` that is written as a string."""
        optional = {name for name, hint in hints_of(self.origin).items() if "NotRequired[" in repr(hint)[:60]}
        return set(self.origin.__required_keys__) - optional

    def fits(self, value: Any) -> bool:
        return self.opens(value) and all(self._fields.get(name, _ANYTHING).fits(item) for name, item in value.items())

    def opens(self, value: Any) -> bool:
        return isinstance(value, dict) and self._required <= value.keys()

    def fit_parts(self, value: Any, path: Path) -> Any:
        return {name: self._fields.get(name, _ANYTHING).fit(item, (*path, name)) for name, item in value.items()}


_ANYTHING: Final = Shape(object)


def shape_of(annotation: Any) -> Shape:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if annotation is Any or isinstance(annotation, str | ForwardRef):
        return _ANYTHING
    if annotation is None:
        return Shape(NoneType)
    if isinstance(annotation, TypeVar):
        return shape_of(annotation.__bound__ or Any)
    if origin is Annotated:
        return _Annotated(annotation)
    if origin is Literal:
        return _Literal(annotation)
    if origin in UNIONS:
        return _Union(annotation)
    if not isinstance(origin, type):
        if arguments and getattr(origin, "_name", None) in _QUALIFIERS:
            return shape_of(arguments[0])
        is_alias = isinstance(origin, typing.NewType) or hasattr(origin, "__value__")
        return _Alias(annotation) if is_alias else Shape(annotation)
    if hasattr(origin, "__required_keys__"):
        return _TypedDict(annotation)
    if not arguments or origin.__module__ not in ("builtins", "collections", "collections.abc"):
        return Shape(annotation)
    if origin is tuple and arguments[-1] is not ...:
        return _FixedTuple(annotation)
    if issubclass(origin, abc.Mapping):
        return _Mapping(annotation)
    return _Collection(annotation) if issubclass(origin, abc.Iterable) else Shape(annotation)
