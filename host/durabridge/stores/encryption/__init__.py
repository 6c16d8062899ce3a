"""Encryption at rest, as a wrapper around any `Store`.

This is envelope encryption. Each store has a random *data key*, which encrypts its rows. The operator's key
(`keys.py`) encrypts only that data key, which is kept in one row (`keyring.py`). So a rotation rewrites only that row.

`cipher.py` has the algorithms, and `rows.py` applies them to each part of a row. `store.py` is the wrapper, and
`opening.py` decides whether a store needs it.
"""

from durabridge.stores.encryption.keys import VARIABLE, Key, KeyText, keys_from, new_key_text
from durabridge.stores.encryption.opening import NOT_ENCRYPTED, protected
from durabridge.stores.encryption.store import EncryptedStore

__all__ = ["NOT_ENCRYPTED", "VARIABLE", "EncryptedStore", "Key", "KeyText", "keys_from", "new_key_text", "protected"]
