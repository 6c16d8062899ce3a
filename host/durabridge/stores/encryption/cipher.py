"""The two ways in which a key encrypts. Both bind what they encrypt to a place, and raise `InvalidTag` anywhere else.

A *value* is encrypted with AES-256-GCM. Random nonces would wear one key out after 2^32 values, and processes share no
counter. So each value has a key of its own, derived from a random salt by HMAC-SHA-256, and a random nonce besides. Two
values would have to agree in all 224 of those bits to do harm.

A *name* is something that the store finds or compares by, so the same name in the same place must give the same text.
It is encrypted with AES-256-SIV, which is made for that, and shows only whether two names are equal.
"""

import base64
import os
from typing import Final, TypeAlias

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM, AESSIV
from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.hmac import HMAC
from cryptography.hazmat.primitives.kdf.hkdf import HKDFExpand

MARK: Final = b"\xdb\x01"
"""Starts every encrypted value, and names this format. No UTF-8 text starts so."""

_SALT: Final = slice(len(MARK), len(MARK) + 16)
_NONCE: Final = slice(_SALT.stop, _SALT.stop + 12)
_TAG_BYTES: Final = 16

Place: TypeAlias = tuple[str, ...]


class Cipher:
    def __init__(self, key: bytes) -> None:
        self._value_keys = HMAC(HKDFExpand(SHA256(), 32, b"durabridge values").derive(key), SHA256())
        self._names = AESSIV(HKDFExpand(SHA256(), 64, b"durabridge names").derive(key))

    def encrypt(self, value: bytes, place: Place) -> bytes:
        start = MARK + os.urandom(_NONCE.stop - len(MARK))
        return start + self._cipher_for(start).encrypt(start[_NONCE], value, _spelled(place))

    def decrypt(self, stored: bytes, place: Place) -> bytes:
        if len(stored) < _NONCE.stop + _TAG_BYTES or not stored.startswith(MARK):
            raise InvalidTag
        return self._cipher_for(stored).decrypt(stored[_NONCE], memoryview(stored)[_NONCE.stop :], _spelled(place))

    def encrypt_name(self, name: str, place: Place) -> str:
        """The result has only letters, digits, `-` and `_`."""
        data = b"=" + _bytes(name)  # some versions of OpenSSL cannot encrypt empty input
        return base64.urlsafe_b64encode(self._names.encrypt(data, [_spelled(place)])).decode().rstrip("=")

    def decrypt_name(self, stored: str, place: Place) -> str:
        try:
            data = self._names.decrypt(base64.urlsafe_b64decode(stored + "=="), [_spelled(place)])
        except ValueError:
            raise InvalidTag from None
        return data[1:].decode(errors="surrogatepass")

    def _cipher_for(self, stored: bytes) -> AESGCM:
        derivation = self._value_keys.copy()
        derivation.update(stored[: _SALT.stop])
        return AESGCM(derivation.finalize())


def _spelled(place: Place) -> bytes:
    """The separator never occurs in UTF-8, so different places always give different bytes."""
    return b"\xff".join(map(_bytes, place))


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")
