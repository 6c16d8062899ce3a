"""What "the same type and value" means, written without any of the library's code."""

import dataclasses
import datetime as dt
import enum
from collections import OrderedDict, deque

from pydantic import BaseModel
from pydantic_core import to_jsonable_python


def portrait(value, *, ordered=True):
    """Equal for two values only if a program could not tell them apart. A signal's dicts are not `ordered`."""

    def draw(value):
        cls = type(value)
        if isinstance(value, BaseModel):
            state = vars(value), value.__pydantic_extra__, value.__pydantic_private__
            return (
                cls,
                [{name: draw(it) for name, it in (part or {}).items()} for part in state],
                value.model_fields_set,
            )
        if dataclasses.is_dataclass(value):
            return cls, [draw(getattr(value, field.name)) for field in dataclasses.fields(value)]
        if isinstance(value, dict):
            pairs = [(draw(key), draw(item)) for key, item in value.items()]
            if not (ordered or cls is OrderedDict):
                pairs.sort(key=lambda pair: repr(pair[0]))
            return cls, pairs, getattr(value, "default_factory", None)
        if isinstance(value, set | frozenset):
            return cls, sorted(map(draw, value), key=repr)
        if isinstance(value, list | tuple | deque):
            return cls, [draw(item) for item in value]
        if isinstance(value, dt.datetime | dt.time):
            return cls, value.isoformat(), value.fold, value.tzname(), getattr(value.tzinfo, "key", None)
        return cls, hex(value) if isinstance(value, int) else repr(value)

    return draw(value)


def unannotated(value):
    """What a result with no annotation comes back as: plain data, with its keys and all of its fields."""
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, BaseModel):
        value = dict(value)
    elif dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: unannotated(item) for key, item in value.items()}
    if isinstance(value, list | tuple | deque | set | frozenset):
        return [unannotated(item) for item in value]
    if value is None or isinstance(value, bool | bytes):
        return value
    for base in (str, int, float):
        if isinstance(value, base):
            return base(value)
    return to_jsonable_python(value, fallback=str)
