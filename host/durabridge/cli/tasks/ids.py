"""Short ids, for the commands that take a task."""

from durabridge.cli.operating import on_store
from durabridge.engine.operating import survey


def whole_id(url: str, given: str) -> str:
    """Expands a short id, and returns any other text unchanged.

    A whole id is returned without opening the store, which may need an upgrade.
    """
    digits = survey.as_id(given)
    if digits is None or len(digits) == survey.ID_DIGITS:
        return digits or given
    return on_store(url, lambda store: survey.whole_id(store, given)) or given
