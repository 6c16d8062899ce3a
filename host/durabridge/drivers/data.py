"""Arguments as JSON data for the other side, which needs a secret itself where pydantic writes asterisks."""

from collections.abc import Callable
from typing import Any, Final

from pydantic import Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

_SECRETS: Final = (Secret, SecretStr, SecretBytes)
_ANY: Final = TypeAdapter[Any](Any)


def as_json(value: Any, *, keep_secrets: bool = False) -> Any:
    """With `keep_secrets` they stay wrapped, so that a record of the data still knows what to mask."""
    put = (lambda secret: secret) if keep_secrets else (lambda secret: as_json(secret.get_secret_value()))
    return _with_secrets(to_jsonable_python(value, by_alias=True), _ANY.dump_python(value, by_alias=True), put)


def _with_secrets(data: Any, objects: Any, put: Callable[[Any], Any]) -> Any:
    """Both are dumps of one value, and only `objects` still has its secrets. What a serializer reshaped is kept."""
    if isinstance(objects, _SECRETS):
        return put(objects) if data == to_jsonable_python(objects) else data
    if isinstance(data, dict) and isinstance(objects, dict) and len(data) == len(objects):
        pairs = zip(data.items(), objects.values(), strict=True)
        return {name: _with_secrets(item, objects.get(name, twin), put) for (name, item), twin in pairs}
    if isinstance(data, list) and isinstance(objects, list | tuple | set | frozenset) and len(data) == len(objects):
        return [_with_secrets(item, twin, put) for item, twin in zip(data, objects, strict=True)]
    return data
