"""JSON for one type. Every load makes new objects, so no reader can change what another gets."""

from typing import Final, Generic, TypeVar

from pydantic import TypeAdapter
from pydantic_core import PydanticSerializationError, from_json

T = TypeVar("T")

LARGE_BYTES: Final = 16 * 1024


class StoredJson(Generic[T]):
    def __init__(self, type: type[T]) -> None:
        adapter = TypeAdapter(type)
        self._validator = adapter.validator
        self._dump = adapter.serializer.to_json

    def dump(self, value: T) -> bytes:
        """Raises for what could not be read back."""
        try:
            return self._dump(value, warnings="error")
        except PydanticSerializationError:  # perhaps only a list in place of a tuple
            data = self._dump(value, warnings=False)
            self.load(data)
            return data

    def load(self, data: bytes) -> T:
        # Straight from JSON, each member of a union that does not fit would make its own copy of a large value.
        validator = self._validator
        value: T = (
            validator.validate_python(from_json(data)) if len(data) > LARGE_BYTES else validator.validate_json(data)
        )
        return value
