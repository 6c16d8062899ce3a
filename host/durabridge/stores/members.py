"""Refuses an incomplete store at the start, and not when a task first needs what it lacks."""

from collections.abc import Iterator
from inspect import get_annotations

from durabridge.contract import SetupError
from durabridge.stores.interface import Admin, Hints, Store


def require_members(store: object) -> None:
    lacking = [name for name in _members(Store) if not hasattr(store, name) and name not in ("hints", "admin")]
    for part, protocol in (("hints", Hints), ("admin", Admin)):
        found = getattr(store, part, None)
        lacking += [f"{part}.{name}" for name in _members(protocol) if not hasattr(found, name)]
    if lacking:
        raise SetupError(
            f"The store {type(store).__name__} lacks {', '.join(lacking)}. "
            'See "Stores" in docs/reference/contract.md, and CHANGELOG.md if it is from an earlier release.'
        )


def _members(protocol: type) -> Iterator[str]:
    return (name for name in (*get_annotations(protocol), *vars(protocol)) if not name.startswith("_"))
