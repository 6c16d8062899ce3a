"""Values as plain data, for where no annotation says what they should come back as.

`flatten` starts from a live value, and the others from an exact form, for which they need none of the user's classes.
"""

import json
from collections import deque
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping, ValuesView
from enum import Enum
from pathlib import PurePath
from types import SimpleNamespace
from typing import Any

from pydantic import BaseModel, RootModel
from pydantic_core import to_jsonable_python

from durabridge.engine.values import scalars
from durabridge.engine.values.classes import field_names
from durabridge.engine.values.forms import MAPPINGS, SECRETS, SEQUENCES, TAG, Form, compact, form_in, is_marked
from durabridge.engine.values.problems import (
    BYTES,
    MAX_DEPTH,
    SECRET,
    TOO_DEEP,
    CannotKeep,
    Path,
    step_to,
    unknown_type,
)
from durabridge.gateway.checking.misfits import printable
from durabridge.logs import MASK


class _Unknown(CannotKeep):
    """The value has a type that perhaps only its model's serializer knows."""


def flatten(value: Any, path: Path = ()) -> Any:
    """Turn a value into lists, dicts and JSON's scalars. Keys stay as they are, and a model keeps all of its fields."""
    if value is None or type(value) in (str, int, float, bool):
        return value
    if len(path) > MAX_DEPTH:
        raise CannotKeep(TOO_DEEP, path)
    if isinstance(value, Enum):
        return flatten(value.value, (*path, "value"))
    if isinstance(value, Mapping):
        return {key: flatten(item, (*path, step_to(key))) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset | deque | Iterator | ValuesView | KeysView | ItemsView):
        return [flatten(item, (*path, index)) for index, item in enumerate(value)]
    if isinstance(value, BaseModel):
        fields = _flat_fields(value, path)
        return fields["root"] if isinstance(value, RootModel) else fields
    if isinstance(value, bytes | bytearray):
        raise CannotKeep(BYTES, path)
    if isinstance(value, SECRETS):
        raise CannotKeep(SECRET, path)
    names = list(vars(value)) if type(value) is SimpleNamespace else field_names(type(value))
    if names is not None:
        return {name: flatten(getattr(value, name), (*path, name)) for name in names if hasattr(value, name)}
    return _as_json_scalar(value, path)


def _flat_fields(model: BaseModel, path: Path) -> dict[str, Any]:
    declared = {name: item for name, item in vars(model).items() if name in type(model).__pydantic_fields__}
    fields = {}
    for name, item in (declared | (model.__pydantic_extra__ or {})).items():
        try:
            fields[name] = flatten(item, (*path, name))
        except _Unknown as unknown:
            try:
                dumped = model.model_dump(mode="json", include={name}, by_alias=False, warnings=False)
                fields[name] = dumped if isinstance(model, RootModel) else dumped[name]
            except (ValueError, TypeError, KeyError):
                raise unknown from None
    return fields


def _as_json_scalar(value: Any, path: Path) -> Any:
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int):
        return int.__int__(value)
    if isinstance(value, float):
        return float.__float__(value)
    try:
        return to_jsonable_python(value)
    except ValueError:
        if isinstance(value, PurePath):
            return str(value)
        raise _Unknown(unknown_type(value), path) from None


def plain(
    form: Form,
    read_key: Callable[[Form], Any],
    read_scalar: Callable[[Form], Any],
    read_secret: Callable[[Form], Any] | None,
) -> Any:
    """Read a form without its classes. With no `read_secret`, a secret is replaced by what it holds."""

    def view(form: Form) -> Any:
        if isinstance(form, list):
            return [view(item) for item in form]
        if not isinstance(form, dict):
            return form
        if TAG not in form:
            return {name: view(item) for name, item in form.items()}
        tag, content = form[TAG], form["v"]
        if tag in MAPPINGS:
            return {read_key(key): view(item) for key, item in content}
        if tag in SEQUENCES or tag in ("enum", "handle"):
            return view(content)
        if tag in scalars.BY_TAG:
            return read_scalar(form)
        if tag == "secret":
            return read_secret(form) if read_secret else view(content)
        fields = {name: view(item) for name, item in (content | form.get("extra", {})).items()}
        return fields["root"] if form.get("root") else fields

    return view(form)


def flat_scalar(form: Form) -> Any:
    """Flatten a scalar as `flatten` does, except that bytes stay bytes and are not refused."""
    scalar = scalars.BY_TAG[form[TAG]]
    if form[TAG] in ("datetime", "time"):  # the text has the offset, so the zone need not be known here
        return to_jsonable_python(scalar.base.fromisoformat(form["v"][0]))  # type: ignore[attr-defined]
    value = scalar.read(scalar.base, form["v"])
    if isinstance(value, str | int | float | bytes | bytearray):
        return value
    try:
        return to_jsonable_python(value)
    except ValueError:
        return str(value)


def json_data(form: Form) -> Any:
    """Read a form as JSON data, with secrets masked."""
    return plain(form, _json_key, _json_scalar, lambda _: MASK)


def revealed(form: Form) -> Any:
    """Like `json_data`, but with each secret's content in place of the mask."""
    return plain(form, _json_key, _json_scalar, None)


def with_bytes(form: Form) -> Any:
    """Like `revealed`, except that bytes stay bytes."""
    return plain(form, _json_key, flat_scalar, None)


def as_json(text: str) -> str:
    """Show recorded text as plain JSON, with secrets masked. The result may not restore to the same value."""
    return compact(json_data(form_in(text))) if is_marked(text) else text


def _json_key(form: Form) -> str:
    key = json_data(form)
    return key if isinstance(key, str) else json.dumps(key, ensure_ascii=False)


def _json_scalar(form: Form) -> Any:
    value = flat_scalar(form)
    if isinstance(value, str):
        return printable(value)
    is_huge = isinstance(value, int) and value.bit_length() > scalars.MAX_INT_BITS
    return form["v"] if is_huge or isinstance(value, bytes | bytearray) else value
