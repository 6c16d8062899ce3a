"""Pinning a task's arguments, so that validators and default factories run once and not on every run."""

from collections.abc import Callable
from typing import Any, Final

from durabridge.engine.values.classes import Classes
from durabridge.engine.values.forms import FINAL, are_identical, compact, form_in
from durabridge.engine.values.problems import CannotKeep
from durabridge.engine.values.reader import FormReader
from durabridge.engine.values.writer import FormWriter

AS_ADMITTED: Final = FINAL + "{}"
"""The pin of arguments that validating did not change."""


def pin_arguments(
    values: dict[str, Any], admitted: dict[str, Any], classes: Classes, handle_of: Callable[[Any], str | None]
) -> str | None:
    """Exact text for the values that differ from the admitted JSON. None if one of them cannot be kept."""
    changed = {name: value for name, value in values.items() if not _is_as_admitted(name, value, admitted)}
    try:
        return FINAL + compact(FormWriter(classes, secrets=True, handle_of=handle_of).write(changed))
    except (CannotKeep, RecursionError):
        return None


def pinned_arguments(text: str, classes: Classes, open_handle: Callable[[str], Any]) -> dict[str, Any]:
    """Raises `NoLongerFits`."""
    values: dict[str, Any] = FormReader(classes, open_handle).read(form_in(text))
    return values


def _is_as_admitted(name: str, value: Any, admitted: dict[str, Any]) -> bool:
    return name in admitted and are_identical(value, admitted[name])
