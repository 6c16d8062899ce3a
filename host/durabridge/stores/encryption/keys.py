"""The operator's keys: making one, and reading them from text. No message here repeats any of that text."""

import base64
import hmac
import os
import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Final, TypeAlias

from pydantic import SecretStr

from durabridge.contract import SetupError

VARIABLE: Final = "DURABRIDGE_ENCRYPTION_KEY"
KEY_BYTES: Final = 32

_BASE64: Final = re.compile(r"[A-Za-z0-9+/_-]{43}=")
_FEWEST_STEPS: Final = 16
_ADVICE: Final = "Make one with: durabridge keys new"

KeyText: TypeAlias = str | SecretStr
"""One key, or several with commas between them."""


@dataclass(frozen=True, slots=True)
class Key:
    material: bytes = field(repr=False)

    @property
    def id(self) -> str:
        """A short fingerprint that is safe to print."""
        return hmac.digest(self.material, b"durabridge key id", "sha256")[:4].hex()


def new_key_text() -> str:
    return base64.b64encode(secrets.token_bytes(KEY_BYTES)).decode()


def keys_from(given: KeyText | None = None) -> Sequence[Key]:
    """Reads the given keys, or else the environment's. Any of them can open a store. A new store uses the first."""
    source = VARIABLE if given is None else "encryption_key"
    text = os.environ.get(VARIABLE) if given is None else given
    if text is None:
        return ()
    if isinstance(text, SecretStr):
        text = text.get_secret_value()
    if not isinstance(text, str):
        raise SetupError(f"{source} must be text, not {type(text).__name__}. {_ADVICE}")
    if not text.strip():  # a secret that failed to arrive must not turn encryption off
        raise SetupError(f"{source} is empty. Give it the key, or leave it out to store data unencrypted.")
    pieces = text.split(",")
    if len(pieces) == 1:
        return (_read(text, source),)
    return tuple(_read(piece, f"Key {number} of {source}") for number, piece in enumerate(pieces, 1))


def _read(text: str, source: str) -> Key:
    if not _BASE64.fullmatch(text.strip()):
        raise SetupError(
            f"{source} is not a key, which is 44 characters of base64. Look for quotes or a missing character. "
            f"Only a new store can have a new key. {_ADVICE}"
        )
    material = base64.urlsafe_b64decode(text.strip())
    if _is_weak(material):
        raise SetupError(f"{source} is too weak: its bytes are text or a pattern, and not random. {_ADVICE}")
    return Key(material)


def _is_weak(material: bytes) -> bool:
    """Fewer than one random key in a billion looks like this."""
    steps = {(after - before) % 256 for before, after in pairwise(material)}
    return material.isascii() or len(steps) < _FEWEST_STEPS
