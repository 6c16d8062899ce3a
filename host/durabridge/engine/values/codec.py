"""A `Codec` records and restores the values of one annotation.

A step's caller gets `restore(record(value))`, on the first run as on a replay. That must be the value that went in,
so `record` picks the first of three ways that is certain to give it back, and fails if none is:

1. Plain JSON, for plain data under an annotation that names only JSON's types.
2. The exact form (see `forms`), after converting any part that does not fit the annotation (see `shapes`).
3. Pydantic's JSON, for types that only pydantic knows, if reading it back gives the same value.

A result with no annotation is first flattened to plain data (see `plain_data`), so that it depends on no class.
"""

import copy
import json
import math
from contextlib import suppress
from functools import lru_cache
from typing import Any

from jsonschema import Draft202012Validator
from pydantic import ValidationError
from pydantic.json_schema import JsonSchemaMode
from pydantic_core import PydanticSerializationError, to_json

from durabridge.contract import Schema
from durabridge.engine.errors import OverLimit
from durabridge.engine.values.annotations import boxed_adapter, is_plain
from durabridge.engine.values.classes import Classes
from durabridge.engine.values.conversion import instances_in, is_validated_again
from durabridge.engine.values.forms import EXACT, FINAL, Form, compact, form_in, imprint, is_marked, leaves
from durabridge.engine.values.input_check import InputCheck
from durabridge.engine.values.plain_data import flat_scalar, flatten, plain, revealed
from durabridge.engine.values.problems import TOO_DEEP, CannotKeep, NoLongerFits, abridged, explain, invalid
from durabridge.engine.values.reader import FormReader
from durabridge.engine.values.sameness import same
from durabridge.engine.values.shapes import shape_of
from durabridge.engine.values.writer import FormWriter
from durabridge.gateway.checking import MarkingDecimals, to_text
from durabridge.gateway.secrecy import asks_for_secret
from durabridge.settings import Settings


class Codec:
    def __init__(self, annotation: Any) -> None:
        self._boxed = boxed_adapter(annotation)
        self._is_any = annotation is Any
        self._is_plain = is_plain(annotation)
        self._shape = shape_of(annotation)
        self._classes = Classes(annotation)
        self._input_check = InputCheck(self._boxed, is_plain=self._is_plain)
        self._schemas: dict[bool, Schema] = {}

    def record(self, value: Any) -> str:
        """Return text from which `restore` gives the same type and value. Raises TypeError, which names the field."""
        try:
            return self._as_plain(value) or self._record(value)
        except ValidationError as error:
            raise TypeError(f"The result does not fit the return annotation: {explain(error, skip=1)}") from None
        except CannotKeep as error:
            raise TypeError(str(error)) from None
        except RecursionError:
            raise TypeError(TOO_DEEP) from None

    def pin(self, value: Any) -> str | None:
        """Record a value that `accept` has just validated. Return None if it cannot be stored."""
        try:
            return self._as_plain(value) or self._as_exact(value)
        except (CannotKeep, RecursionError):
            return None

    def restore(self, text: str) -> Any:
        """Read a recorded value back. Raises `NoLongerFits`."""
        try:
            if not is_marked(text):
                return self._from_json(text)
            if self._is_any:
                return self._without_classes(form_in(text))
            value = FormReader(self._classes).read(form_in(text))
            return value if text.startswith(FINAL) else self._shape.fit(value)
        except ValidationError as error:
            raise NoLongerFits(explain(error, skip=1)) from None
        except (CannotKeep, json.JSONDecodeError) as error:
            raise NoLongerFits(str(error)) from None

    def accept(self, data: Any) -> Any:
        """Convert a client's JSON to the annotation's type. Raises ValidationError."""
        text = to_text([data])
        self._input_check.check([data], text)
        try:
            return self._boxed.validate_json(text, by_name=True)[0]
        except ValidationError as error:
            raise abridged(error) from None

    def is_quick(self, data: Any) -> bool:
        """Whether `accept` may be called for it on the event loop."""
        return self._input_check.is_quick([data])

    def accept_signal(self, text: str) -> Any:
        """Convert what `record_signal` wrote to the annotation's type. Raises ValidationError."""
        if not is_marked(text):
            return self.accept(json.loads(text))
        form = form_in(text)
        try:
            if self._is_any:
                return self._without_classes(form)
            return self._fit_signal(form, text)
        except (NoLongerFits, CannotKeep) as error:
            raise invalid([((0,), "value_error", str(error))]) from None

    def publish(self, value: Any, settings: Settings) -> Any:
        """Check a value against the annotation, and return it as JSON data for clients, with any NaN as text."""
        if not self._is_plain and any(map(is_validated_again, instances_in(value))):
            checked = (self._shape.fit(value),)
        else:
            checked = self._boxed.validate_python((value,), by_name=True)
        text = self._boxed.dump_json(checked, by_alias=True)[1:-1]
        if len(text) > settings.max_result_bytes:
            raise OverLimit(settings.over("max_result_bytes", "The size of a result"))
        if settings.is_too_deep(text):
            raise OverLimit(settings.over("max_json_depth", "The depth of a result"))
        # Pydantic writes NaN and infinity as those words, or inside a model as null, which would lose them.
        data, written = json.loads(text), 0
        if b"NaN" in text or b"Infinity" in text:
            written = _count_not_finite(data)
            data = json.loads(text, parse_constant=str)
        if written or b"null" in text:
            is_lost = _count_not_finite(self._boxed.dump_python(checked)) > written
            if is_lost or (written and not Draft202012Validator(self.schema(output=True)).is_valid(data)):
                raise TypeError("JSON has no NaN or infinity, and the annotation has no room for them as text.")
        return data

    def schema(self, *, output: bool = False) -> Schema:
        """Return a copy of the JSON Schema. It is made only once, since pydantic is slow to make one."""
        if output not in self._schemas:
            self._schemas[output] = self._make_schema(output)
        return copy.deepcopy(self._schemas[output])

    def _make_schema(self, output: bool) -> Schema:
        mode: JsonSchemaMode = "serialization" if output else "validation"
        boxed = self._boxed.json_schema(mode=mode, schema_generator=MarkingDecimals)
        schema: Schema = boxed["prefixItems"][0]
        definitions = boxed.get("$defs", {})
        if "$ref" in schema:  # clients look for `type` at the top
            name = schema.pop("$ref").rpartition("/")[2]
            schema = definitions[name] | schema
            if f'"#/$defs/{name}"' not in json.dumps(definitions):
                del definitions[name]
        if self._classes.has_secrets and not (output or asks_for_secret([schema, definitions])):
            schema["writeOnly"] = True  # pydantic marks SecretStr and SecretBytes so, but not Secret[T]
        return schema | {"$defs": definitions} if definitions else schema

    def _record(self, value: Any) -> str:
        fitted = flatten(value) if self._is_any else self._shape.fit(value)
        try:
            return self._as_plain(fitted) or self._as_exact(fitted)
        except CannotKeep:
            text = self._as_pydantic_json(fitted)
            if text is None:
                raise
            return text

    def _as_plain(self, value: Any) -> str | None:
        original = imprint(value) if self._is_plain else None
        if original is None:
            return None
        try:
            text = to_json(value).decode()
            return text if imprint(self._from_json(text)) == original else None
        except (TypeError, ValueError, PydanticSerializationError):
            return None

    def _as_exact(self, value: Any) -> str:
        form = FormWriter(self._classes, secrets=True).write(value)
        return (EXACT if self._shape.fits(value) else FINAL) + compact(form)

    def _as_pydantic_json(self, value: Any) -> str | None:
        # By field name, since a model's aliases need not read back what they write.
        with suppress(Exception):  # serializers, validators and `==` are the user's code
            text = self._boxed.dump_json((value,), round_trip=True, by_alias=False, warnings=False).decode()[1:-1]
            if same(value, self._from_json(text)):
                return text
        return None

    def _from_json(self, text: str) -> Any:
        return self._boxed.validator.validate_json(f"[{text}]", by_alias=False, by_name=True)[0]

    def _without_classes(self, form: Form) -> Any:
        read = FormReader(self._classes).read
        return plain(form, read, flat_scalar, read)

    def _fit_signal(self, form: Form, text: str) -> Any:
        try:
            value = FormReader(self._classes).read(form)
        except NoLongerFits:  # a class that only the sender has, so its data is all that counts
            return self.accept(revealed(form))
        is_one_instance = next(instances_in(value), None) is value
        if not (is_one_instance and self._shape.fits(value)):
            self._input_check.check([revealed(form)], text)
        return self._shape.fit(value)


def record_signal(value: Any) -> str:
    """Return text for `accept_signal`. Equal values give equal text, so that a signal may be sent twice."""
    writer = FormWriter(Classes(), secrets=True, canonical=True)
    try:
        form = writer.write(value)
    except CannotKeep:
        value = flatten(value)  # a model's serializer may know the type
        form = writer.write(value)
    if codec_for(Any)._as_plain(value) is None:
        return EXACT + compact(form)
    return to_text(value, sort_keys=True)


def is_same_signal(first: str, second: str) -> bool:
    """Compare two recorded signals. Plain JSON names no classes, so it equals any value with the same data."""
    if is_marked(first) == is_marked(second):
        return first == second
    return bool(_data_in(first) == _data_in(second))


def _data_in(text: str) -> Any:
    return json.loads(compact(revealed(form_in(text))) if is_marked(text) else text)


@lru_cache(maxsize=1024)
def _cached_codec(annotation: Any, spelling: str) -> Codec:
    """The spelling is part of the key: `A | B` equals `B | A`, but pydantic prefers the first that fits."""
    return Codec(annotation)


def codec_for(annotation: Any) -> Codec:
    try:
        hash(annotation)
    except TypeError:
        return Codec(annotation)
    return _cached_codec(annotation, repr(annotation))


def _count_not_finite(data: Any) -> int:
    return sum(isinstance(it, float) and not math.isfinite(it) for it in leaves(data))
