"""Turns an exact form back into the value.

Instances are made blank and then given their state, so no validator, `__init__` or `__post_init__` runs a second
time. The class may have changed since the record was made: a field that it has gained takes its default, and one
that it has lost is left out.
"""

import dataclasses
from collections import OrderedDict, deque
from collections.abc import Callable
from enum import Enum, Flag
from types import SimpleNamespace
from typing import Any, Final

from pydantic import BaseModel
from pydantic_core import PydanticUndefined

from durabridge.engine.values import scalars
from durabridge.engine.values.classes import Classes, field_names, set_state
from durabridge.engine.values.forms import FACTORIES, MAPPINGS, SECRETS, SEQUENCES, TAG, Form
from durabridge.engine.values.problems import NoLongerFits, Path, step_to
from durabridge.engine.values.secrets import keep_out_of_logs

_REQUIRED: Final = "Field required"


@dataclasses.dataclass
class FormReader:
    """Reads one value. `open_handle` is the counterpart of the writer's `handle_of`."""

    classes: Classes
    open_handle: Callable[[str], Any] = str
    _found: dict[tuple[str, type], type] = dataclasses.field(default_factory=dict)

    def read(self, form: Form, path: Path = ()) -> Any:
        if isinstance(form, list):
            return [self.read(item, (*path, index)) for index, item in enumerate(form)]
        if not isinstance(form, dict):
            return form
        if TAG not in form:
            return self._attributes(form, path)
        try:
            value = self._tagged(form, path)
            if "state" in form:
                set_state(value, self._attributes(form["state"], path))
        except (TypeError, ValueError, LookupError, AttributeError) as error:
            what = form.get("class", form[TAG])
            raise NoLongerFits(f"The {what} cannot be rebuilt ({type(error).__name__})", path) from error
        return value

    def _attributes(self, forms: dict[str, Form], path: Path) -> dict[str, Any]:
        return {name: self.read(form, (*path, name)) for name, form in forms.items()}

    def _tagged(self, form: Form, path: Path) -> Any:
        match form[TAG]:
            case "model":
                return self._model(form, path)
            case "object":
                return self._object(form, path)
            case "enum":
                return self._member(form, path)
            case "secret":
                return self._secret(form, path)
            case "namespace":
                return SimpleNamespace(**self._attributes(form["v"], path))
            case "handle":
                return self.open_handle(form["v"])
            case tag if tag in SEQUENCES:
                return self._sequence(SEQUENCES[tag], form, path)
            case tag if tag in MAPPINGS:
                return self._mapping(MAPPINGS[tag], form, path)
            case tag:
                scalar = scalars.BY_TAG[tag]
                return scalar.read(self._class(form, scalar.base, path), form["v"])

    def _class(self, form: Form, base: type, path: Path) -> Any:
        if "class" not in form:
            return base
        name = form["class"]
        cls = self._found.get((name, base)) or self.classes.find(name, base)
        if cls is None:
            raise NoLongerFits(f"The class {name} is gone, or has not been imported", path)
        self._found[name, base] = cls
        return cls

    def _sequence(self, base: Any, form: Form, path: Path) -> Any:
        cls = self._class(form, base, path)
        items = self.read(form["v"], path)
        if "fields" in form:
            known = getattr(cls, "_field_defaults", {}) | dict(zip(form["fields"], items, strict=True))
            for name in cls._fields:
                if name not in known:
                    raise NoLongerFits(_REQUIRED, (*path, name))
            items = [known[name] for name in cls._fields]
        if base in (tuple, frozenset):
            return base.__new__(cls, items)
        value = base.__new__(cls)
        options = [form["maxlen"]] if base is deque else []
        base.__init__(value, items, *options)
        return value

    def _mapping(self, base: Any, form: Form, path: Path) -> Any:
        value = base.__new__(self._class(form, base, path))
        put: Any = OrderedDict.__setitem__ if base is OrderedDict else dict.__setitem__
        for key_form, item_form in form["v"]:
            key = self.read(key_form, path)
            put(value, key, self.read(item_form, (*path, step_to(key))))
        if "factory" in form:
            set_state(value, {"default_factory": FACTORIES[form["factory"]]})
        return value

    def _member(self, form: Form, path: Path) -> Any:
        cls = self._class(form, Enum, path)
        if form.get("name") in cls.__members__:
            return cls.__members__[form["name"]]
        value = self.read(form["v"], path)
        if issubclass(cls, Flag):
            return cls(value)
        for member in cls:
            if member.value == value:  # it was renamed
                return member
        raise NoLongerFits(f"{cls.__qualname__} no longer has the recorded member", path)

    def _secret(self, form: Form, path: Path) -> Any:
        cls = self._class(form, object, path)
        if not issubclass(cls, SECRETS):
            raise NoLongerFits(f"{cls.__qualname__} is no longer a secret", path)
        keep_out_of_logs(form)
        secret = object.__new__(cls)
        secret._secret_value = self.read(form["v"], path)
        return secret

    def _model(self, form: Form, path: Path) -> Any:
        cls = self._class(form, BaseModel, path)
        extra = self._attributes(form.get("extra", {}), path)
        given = set(form.get("set", [*form["v"], *extra]))
        fields: dict[str, Any] = {}
        for name, field in cls.__pydantic_fields__.items():
            if name in form["v"]:
                fields[name] = self.read(form["v"][name], (*path, name))
            elif name in extra:
                fields[name] = extra.pop(name)
            elif name in form.get("absent", ()):
                continue
            elif field.is_required():
                raise NoLongerFits(_REQUIRED, (*path, name))
            else:
                fields[name] = field.get_default(call_default_factory=True, validated_data=fields)
        model = object.__new__(cls)
        vars(model).update(fields)
        object.__setattr__(model, "__pydantic_fields_set__", given & {*fields, *extra})
        if not cls.__pydantic_root_model__:
            has_extra = extra or cls.model_config.get("extra") == "allow"
            object.__setattr__(model, "__pydantic_extra__", extra if has_extra else None)
        if cls.__private_attributes__ or not cls.__pydantic_root_model__:
            object.__setattr__(model, "__pydantic_private__", self._private(cls, form, fields, path))
        return model

    def _private(self, cls: Any, form: Form, fields: dict[str, Any], path: Path) -> dict[str, Any] | None:
        private = self._attributes(form.get("private", {}), path)
        for name, attribute in cls.__private_attributes__.items():
            if name in private:
                continue
            if attribute.default_factory:
                takes_data = getattr(attribute, "default_factory_takes_validated_data", False)
                private[name] = attribute.default_factory(*([fields | private] if takes_data else []))
            elif attribute.default is not PydanticUndefined:
                private[name] = attribute.get_default()
        return private if private or cls.__private_attributes__ else None

    def _object(self, form: Form, path: Path) -> Any:
        cls = self._class(form, object, path)
        names = field_names(cls)
        if names is None:
            raise NoLongerFits(f"{cls.__qualname__} is no longer a dataclass", path)
        fields = {}
        for name in names:
            if name in form["v"]:
                fields[name] = self.read(form["v"][name], (*path, name))
            elif name not in form.get("absent", ()):
                fields[name] = _default(cls, name, path)
        value = object.__new__(cls)
        set_state(value, fields)
        return value


def _default(cls: Any, name: str, path: Path) -> Any:
    if name in getattr(cls, "__pydantic_fields__", {}):
        declared = cls.__pydantic_fields__[name]
        if not declared.is_required():
            return declared.get_default(call_default_factory=True, validated_data={})
    elif dataclasses.is_dataclass(cls):
        field = cls.__dataclass_fields__[name]
        if field.default is not dataclasses.MISSING:
            return field.default
        if field.default_factory is not dataclasses.MISSING:
            return field.default_factory()
    raise NoLongerFits(_REQUIRED, (*path, name))
