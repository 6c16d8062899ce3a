"""The errors that end `durabridge call` early."""

from typing import Final

from durabridge import ActionFailed, SetupError
from durabridge.drivers import InDoubt, Lost, Refusal, Unreachable
from durabridge.drivers.errors import Away


class CallError(Exception):
    """The command cannot be carried out. The text may be a server's."""


class Unfinished(Exception):
    """We stop here, though the work may go on."""


FAILURES: Final = (CallError, SetupError, ActionFailed, InDoubt, Lost)
"""The errors that are reported in one line: the command's own, and a driver's."""
OUTAGES: Final = (Unreachable, Away)
"""The errors that are worth a retry."""


def wants_credentials(error: Exception) -> bool:
    return isinstance(error, Refusal) and error.wants_credentials


def text_of(error: Exception) -> str:
    return (isinstance(error, Refusal) and error.detail) or str(error)
