"""Turns a value into its exact form.

The writer copies state as it finds it. It runs no validator and no serializer, so none can change or hide anything. A
value that the reader could not rebuild is refused here, with its path, while the step that made it can still fail.
"""

from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum, Flag
from functools import cached_property
from types import SimpleNamespace
from typing import Any, Final

from pydantic import BaseModel, RootModel

from durabridge.engine.values import scalars
from durabridge.engine.values.classes import Classes, field_names, name_of, state_of
from durabridge.engine.values.forms import FACTORIES, MAPPINGS, SECRETS, SEQUENCES, TAG, Form, compact
from durabridge.engine.values.problems import MAX_DEPTH, SECRET, TOO_DEEP, CannotKeep, Path, step_to, unknown_type

_BASES: Final = {*scalars.BY_TYPE, *SEQUENCES.values(), *MAPPINGS.values()}


@dataclass
class FormWriter:
    """Writes one value. It refuses pydantic's secrets unless `secrets` is set.

    With `canonical`, dicts that differ only in order have one form. `handle_of` gives the id of an object that the
    reader will open again by that id, and None for any other.
    """

    classes: Classes
    secrets: bool = False
    canonical: bool = False
    handle_of: Callable[[Any], str | None] = lambda _: None
    _names: dict[type, str] = field(default_factory=dict)

    def write(self, value: Any, path: Path = ()) -> Form:
        cls = type(value)
        if value is None or cls is bool or cls is float or _is_text(value):
            return value
        if cls is int and value.bit_length() <= scalars.MAX_INT_BITS:
            return value
        if len(path) > MAX_DEPTH:
            raise CannotKeep(TOO_DEEP, path)
        if cls is list:
            return self._items(value, path)
        if cls is dict and TAG not in value and all(map(_is_text, value)):
            return self._attributes(value, path)
        if isinstance(value, BaseModel):
            return self._model(value, path)
        if isinstance(value, Enum):
            return self._member(value, path)
        if isinstance(value, SECRETS):
            return self._secret(value, path)
        handle = self.handle_of(value)
        if handle is not None:
            return {TAG: "handle", "v": handle}
        base = next((it for it in cls.__mro__ if it in _BASES), None)
        return self._built_on(base, value, path) if base else self._object(value, path)

    def _items(self, items: Iterable[Any], path: Path) -> list[Form]:
        return [self.write(item, (*path, index)) for index, item in enumerate(items)]

    def _attributes(self, attributes: dict[str, Any], path: Path) -> dict[str, Form]:
        names = sorted(attributes) if self.canonical else attributes
        return {name: self.write(attributes[name], (*path, name)) for name in names}

    def _built_on(self, base: Any, value: Any, path: Path) -> Form:
        """Write an instance of a type that has a tag, or of a subclass of one."""
        cls = type(value)
        form: dict[str, Any] = {TAG: base.__name__}
        if base in scalars.BY_TYPE:
            form["v"] = _scalar(scalars.BY_TYPE[base], value, path)
        elif issubclass(base, dict):
            form |= self._mapping(base, value, path)
        else:
            form |= self._sequence(base, value, path)
        if cls is base:
            return form
        if base not in scalars.BY_TYPE:
            _check_blank(base, value, path)
        form["class"] = self._name(cls, base, path)
        inherited = {*getattr(base, "__slots__", ())}
        state = {name: item for name, item in state_of(value).items() if name not in inherited}
        return form | self._state(cls, state, path)

    def _sequence(self, base: Any, value: Any, path: Path) -> dict[str, Any]:
        if base is tuple and hasattr(value, "_fields"):
            items = [self.write(item, (*path, name)) for name, item in zip(value._fields, value, strict=True)]
            return {"v": items, "fields": list(value._fields)}
        items = self._items(base.__iter__(value), path)
        if base in (set, frozenset):
            items.sort(key=compact)
        return {"v": items, "maxlen": value.maxlen} if base is deque else {"v": items}

    def _mapping(self, base: Any, value: Any, path: Path) -> dict[str, Any]:
        pairs = []
        for key, item in base.items(value):
            place = (*path, step_to(key))
            pairs.append([self.write(key, place), self.write(item, place)])
        if self.canonical and base is not OrderedDict:
            pairs.sort(key=lambda pair: compact(pair[0]))
        if base is not defaultdict or value.default_factory is None:
            return {"v": pairs}
        if value.default_factory not in FACTORIES.values():
            raise CannotKeep("The factory of this defaultdict would be lost. Use a dict.", path)
        return {"v": pairs, "factory": value.default_factory.__name__}

    def _member(self, member: Enum, path: Path) -> Form:
        cls = type(member)
        form = {TAG: "enum", "class": self._name(cls, Enum, path)}
        if member._name_ in cls.__members__:
            form["name"] = member._name_
        elif not isinstance(member, Flag):
            raise CannotKeep(f"It is not one of the members that {cls.__qualname__} declares.", path)
        try:
            return form | {"v": self.write(member._value_, (*path, "value"))}
        except CannotKeep:  # the name is enough to find it
            return form | {"v": member._name_}

    def _secret(self, secret: Any, path: Path) -> Form:
        if not self.secrets:
            raise CannotKeep(SECRET, path)
        name = self._name(type(secret), object, path)
        return {TAG: "secret", "class": name, "v": self.write(secret.get_secret_value(), path)}

    def _model(self, model: BaseModel, path: Path) -> Form:
        cls = type(model)
        form: dict[str, Any] = {TAG: "model", "class": self._name(cls, BaseModel, path)}
        form |= self._fields(cls, list(cls.__pydantic_fields__), dict(vars(model)), path)
        extra = model.__pydantic_extra__ or {}
        if extra:
            form["extra"] = self._attributes(extra, path)
        if model.__pydantic_private__:
            form["private"] = self._attributes(model.__pydantic_private__, path)
        if model.__pydantic_fields_set__ != {*form["v"], *extra}:
            form["set"] = sorted(model.__pydantic_fields_set__)
        return form | {"root": True} if isinstance(model, RootModel) else form

    def _object(self, value: Any, path: Path) -> Form:
        cls = type(value)
        if cls is SimpleNamespace:
            return {TAG: "namespace", "v": self._attributes(vars(value), path)}
        names = field_names(cls)
        if names is None:
            raise CannotKeep(unknown_type(value), path)
        _check_blank(object, value, path)
        return {TAG: "object", "class": self._name(cls, object, path)} | self._fields(cls, names, state_of(value), path)

    def _fields(self, cls: type, names: list[str], state: dict[str, Any], path: Path) -> dict[str, Any]:
        """Write the fields, and list any that was never set so that the reader does not take it for a new one."""
        absent = [name for name in names if name not in state]
        fields = {name: self.write(state.pop(name), (*path, name)) for name in names if name in state}
        return {"v": fields} | ({"absent": absent} if absent else {}) | self._state(cls, state, path)

    def _state(self, cls: type, state: dict[str, Any], path: Path) -> dict[str, Any]:
        forms = {}
        for name, item in state.items():
            is_cache = isinstance(getattr(cls, name, None), cached_property)
            if is_cache and self.canonical:
                continue
            try:
                forms[name] = self.write(item, (*path, name))
            except CannotKeep:
                if not is_cache:
                    raise
        return {"state": forms} if forms else {}

    def _name(self, cls: type, base: type, path: Path) -> str:
        if cls not in self._names:
            name = name_of(cls)
            # A signal is read under an annotation that its sender does not know.
            if not self.canonical and self.classes.find(name, base) is not cls:
                raise CannotKeep(f"Another class is also called {cls.__qualname__}. Rename one of them.", path)
            self._names[cls] = name
        return self._names[cls]


def _is_text(value: Any) -> bool:
    return type(value) is str and (value.isascii() or not scalars.SURROGATE.search(value))


def _scalar(scalar: scalars.Scalar, value: Any, path: Path) -> Any:
    cls = type(value)
    try:
        data = scalar.write(value)
        if cls is scalar.base:
            return data
        again = scalar.read(cls, data)
    except ValueError as error:
        raise CannotKeep(str(error), path) from None
    except TypeError:
        raise CannotKeep(unknown_type(value), path) from None
    # A subclass in C may hold more than its base shows, as pandas' Timestamp holds nanoseconds.
    if type(again) is not cls or (not state_of(value) and again != value and value == value):
        raise CannotKeep(unknown_type(value), path)
    return data


def _check_blank(base: Any, value: Any, path: Path) -> None:
    """Refuse a class that keeps state in C, since the reader could not start from a blank instance of it."""
    try:
        base.__new__(type(value))
    except TypeError:
        raise CannotKeep(unknown_type(value), path) from None
