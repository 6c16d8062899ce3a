"""Encryption at rest, as a wrapper round any `Store`.

The operator's key (`keys`) encrypts one thing only: the store's own random data key, which is kept in a row
(`keyring`). So a rotation rewrites that row and nothing else. The data key encrypts values and names (`cipher`), each
bound to its place (`rows`). `store` is the wrapper, and `opening` decides whether a store needs it.
"""

from durabridge.stores.encryption.keys import VARIABLE, Key, KeyText, keys_from, new_key_text
from durabridge.stores.encryption.opening import NOT_ENCRYPTED, protected
from durabridge.stores.encryption.store import EncryptedStore

__all__ = ["NOT_ENCRYPTED", "VARIABLE", "EncryptedStore", "Key", "KeyText", "keys_from", "new_key_text", "protected"]
