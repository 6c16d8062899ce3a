"""The failure of one row, as opposed to that of the whole store."""

from durabridge.contract import Unavailable


class Damaged(Unavailable):
    """What was read is not what was written. The other rows are fine, and this one will be once it is restored.

    `version` is the row's, if its header was being read. With that it can still be removed.
    """

    retry_seconds = 30
    version: int | None = None

    def __init__(self, key: str, what: str) -> None:
        super().__init__(f"The stored {what} of {key} has been altered or damaged, and cannot be decrypted.")
        self.key = key
