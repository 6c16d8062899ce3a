"""Finds the pydantic secrets in a recorded value, and masks them in the JSON that it was made from and in any text.

Aliases, unions and validators leave no sure way from a place in a value back to a place in its JSON. So the JSON is
masked by content: a scalar is kept only if the value also has it outside its secrets, and in none of them.
"""

import json
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, Final
from urllib.parse import quote, quote_plus

from durabridge.engine.values.forms import TAG, Form, form_in, is_marked, leaves
from durabridge.engine.values.plain_data import json_data, with_bytes
from durabridge.engine.values.problems import SHORTEST_SECRET
from durabridge.logs import MASK, current_secrets

_SECRET_TAG: Final = f'"{TAG}":"secret"'


def has_secrets(recorded: str | None) -> bool:
    return recorded is not None and is_marked(recorded) and _SECRET_TAG in recorded


def form_with_secrets(recorded: str | None) -> Form | None:
    return form_in(recorded) if recorded and has_secrets(recorded) else None


def secrets_in(form: Form) -> Iterator[Any]:
    """Yield what each secret in the form holds, as plain data."""
    if isinstance(form, dict) and form.get(TAG) == "secret":
        yield with_bytes(form["v"])
    elif isinstance(form, dict | list):
        for part in form.values() if isinstance(form, dict) else form:
            yield from secrets_in(part)


def bytes_beside_secrets(recorded: str | None) -> set[bytes]:
    """Return all the bytes in a recorded value, secret or not, if it has any secret."""
    form = form_with_secrets(recorded)
    return {it for it in _scalars(with_bytes(form)) if isinstance(it, bytes)} if form else set()


class Masking:
    """Masks the secrets in the JSON that a value was made from. With no `form`, all of that JSON counts as secret.

    `texts` collects the texts that have been masked, so that they can be masked elsewhere too.
    """

    def __init__(self, form: Form | None) -> None:
        secrets = list(secrets_in(form))
        self._hidden = {*_scalars(secrets), *_keys(secrets)}
        shown = leaves(json_data(form)) if isinstance(form, dict | list) else ()
        self._public = set(shown) - self._hidden
        self._is_all_secret = form is None
        self.texts = texts_of(secrets)

    def mask(self, data: Any) -> Any:
        if data is None:
            return None
        if isinstance(data, list) and not self._is_all_secret:
            return [self.mask(item) for item in data]
        if isinstance(data, dict) and not (self._is_all_secret or (data and data.keys() <= self._hidden)):
            return {name: self.mask(item) for name, item in data.items()}
        if not isinstance(data, dict | list) and data in self._public:
            return data
        self.texts |= texts_of(data)
        return MASK


def texts_of(data: Any) -> set[str]:
    """Return the strings by which a secret with this data could be recognised in a message or an error."""
    texts = set()
    for scalar in _scalars(data):
        if isinstance(scalar, bytes):
            texts.add(repr(scalar)[2:-1])
            texts.add(scalar.decode(errors="replace"))
        elif not isinstance(scalar, bool | None):
            with suppress(ValueError):  # an integer with too many digits to write cannot be in a text
                texts.add(str(scalar).removesuffix(".0") if isinstance(scalar, float) else str(scalar))
    return {text for text in texts if len(text) >= SHORTEST_SECRET}


def scrubber(texts: Collection[str]) -> Callable[[str], str]:
    """Make a function that masks these texts, including their escaped forms in Python, JSON and URLs."""
    spellings = sorted({spelling for text in texts for spelling in _spellings(text)}, key=len, reverse=True)

    def scrub(text: str) -> str:
        for spelling in spellings:
            text = text.replace(spelling, MASK)
        return text

    return scrub


def keep_out_of_logs(secret: Form) -> None:
    """Mask this secret in logs for the rest of the current task's run."""
    known = current_secrets.get()
    if known is not None:
        known.update([spelling for text in texts_of(with_bytes(secret)) for spelling in _spellings(text)])


def _spellings(text: str) -> Iterator[str]:
    yield from (text, repr(text)[1:-1], json.dumps(text)[1:-1], json.dumps(text, ensure_ascii=False)[1:-1])
    yield from (quote(text, errors="replace"), quote(text, "", errors="replace"), quote_plus(text, errors="replace"))


def _scalars(data: Any) -> Iterator[Any]:
    return (bytes(it) if isinstance(it, bytearray) else it for it in leaves(data))


def _keys(data: Any) -> Iterator[str]:
    if isinstance(data, dict):
        yield from data
    if isinstance(data, dict | list):
        for item in data.values() if isinstance(data, dict) else data:
            yield from _keys(item)
