"""The exact form of a value, and the text that holds it. Forms are stored, so they may be added to but not changed.

A form is JSON. What JSON already keeps (None, booleans, numbers, text, lists, dicts with text keys) stands for
itself. Anything else is an object whose key "$" holds a tag, with its content under "v":

    (1, 2)            {"$": "tuple", "v": [1, 2]}
    {17: 5}           {"$": "dict", "v": [[17, 5]]}
    Reject("fraud")   {"$": "object", "class": "shop:Reject", "v": {"reason": "fraud"}}

"class" names a class of the user's, and "state" holds an instance's attributes beyond its content.

The text of a form starts with a mark that no JSON starts with. Text without a mark is plain JSON: a simple value,
a record of version 0.1.0, or what an operator typed. Only the annotation says what that stands for.
"""

import json
import marshal
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Iterator
from typing import Any, Final, TypeAlias

from pydantic import Secret, SecretBytes, SecretStr

from durabridge.gateway.checking import to_text

Form: TypeAlias = Any

TAG: Final = "$"
EXACT: Final = "~"
"""The value fitted its annotation. It is checked again when it is read, since the annotation may have changed."""
FINAL: Final = "="
"""The value is what validators made of some input. It cannot be checked without running them again."""

SEQUENCES: Final[dict[str, Any]] = {it.__name__: it for it in (list, tuple, set, frozenset, deque)}
MAPPINGS: Final[dict[str, Any]] = {it.__name__: it for it in (dict, OrderedDict, defaultdict, Counter)}
FACTORIES: Final[dict[str, Any]] = SEQUENCES | MAPPINGS | {it.__name__: it for it in (int, float, str, bool)}
"""What a defaultdict may have as its factory. Any other would be a function called by a stored name."""
SECRETS: Final = (Secret, SecretStr, SecretBytes)


def compact(form: Form) -> str:
    return to_text(form, ensure_ascii=False, separators=(",", ":"))


def is_marked(text: str) -> bool:
    return text.startswith((EXACT, FINAL))


def form_in(text: str) -> Form:
    return json.loads(text[1:])


def imprint(value: Any) -> bytes | None:
    """Return bytes that are equal only for built-in data with the same types, values and order.

    `==` is not enough, since it takes 1 for 1.0 and for True. The result is None if the value holds an instance of any
    other class. An imprint is quick to make, and is never stored or loaded.
    """
    try:
        return marshal.dumps(value, 2)  # later versions also tell shared objects from equal ones
    except ValueError:
        return None


def are_identical(left: Any, right: Any) -> bool:
    """Whether both are the same built-in data."""
    mark = imprint(left)
    return mark is not None and mark == imprint(right)


def leaves(data: Any) -> Iterator[Any]:
    """Yield the values inside any nesting of built-in containers, without the keys of dicts."""
    if isinstance(data, dict | list | tuple | set | frozenset):
        for item in data.values() if isinstance(data, dict) else data:
            yield from leaves(item)
    else:
        yield data
