"""Converts arguments to JSON data for the other side, with the real values of secrets in place of asterisks."""

from collections.abc import Callable
from typing import Any, Final

from pydantic import Secret, SecretBytes, SecretStr, TypeAdapter
from pydantic_core import to_jsonable_python

_SECRETS: Final = (Secret, SecretStr, SecretBytes)
_ANY: Final = TypeAdapter[Any](Any)


def as_json(value: Any, *, keep_secrets: bool = False) -> Any:
    """With `keep_secrets`, secrets stay wrapped, so that they are still masked when the data is recorded."""
    put = (lambda secret: secret) if keep_secrets else (lambda secret: as_json(secret.get_secret_value()))
    return _with_secrets(to_jsonable_python(value, by_alias=True), _ANY.dump_python(value, by_alias=True), put)


def _with_secrets(data: Any, objects: Any, put: Callable[[Any], Any]) -> Any:
    """Puts the secrets back into `data`. It and `objects` are dumps of one value, and only `objects` still has them.

    Wherever a custom serializer has changed the value's shape, `data` is left as it is.
    """
    if isinstance(objects, _SECRETS):
        return put(objects) if data == to_jsonable_python(objects) else data
    if isinstance(data, dict) and isinstance(objects, dict) and len(data) == len(objects):
        pairs = zip(data.items(), objects.values(), strict=True)
        return {name: _with_secrets(item, objects.get(name, twin), put) for (name, item), twin in pairs}
    if isinstance(data, list) and isinstance(objects, list | tuple | set | frozenset) and len(data) == len(objects):
        return [_with_secrets(item, twin, put) for item, twin in zip(data, objects, strict=True)]
    return data
