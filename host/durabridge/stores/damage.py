"""The failure of one row, as opposed to that of the whole store."""

from durabridge.contract import Unavailable


class Damaged(Unavailable):
    """What was read is not what was written. The other rows are fine, and this one will be once it is restored."""

    retry_seconds = 30

    def __init__(self, key: str, what: str) -> None:
        super().__init__(f"The stored {what} of {key} has been altered or damaged, and cannot be decrypted.")
        self.key = key
