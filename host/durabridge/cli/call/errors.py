"""Why a call stops short."""

from typing import Final

from durabridge import ActionFailed, SetupError
from durabridge.drivers import InDoubt, Lost, Refusal, Unreachable
from durabridge.drivers.errors import Away


class CallError(Exception):
    """The command cannot be carried out. The text may be a server's."""


class Unfinished(Exception):
    """We stop here, though the work may go on."""


FAILURES: Final = (CallError, SetupError, ActionFailed, InDoubt, Lost)
"""The command's own, and a driver's."""
OUTAGES: Final = (Unreachable, Away)
"""Those that may pass."""


def wants_credentials(error: Exception) -> bool:
    return isinstance(error, Refusal) and error.wants_credentials


def text_of(error: Exception) -> str:
    return (isinstance(error, Refusal) and error.detail) or str(error)
