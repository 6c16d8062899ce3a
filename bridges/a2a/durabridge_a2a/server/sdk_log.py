"""Keeps clients' mistakes out of the log, where the SDK would write them with a traceback and quote the request.

The process may use the SDK for other things too. So the filter acts only on what is logged within one of our requests.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from http import HTTPStatus
from typing import Final

from durabridge.logs import keep_text_inert
from durabridge_a2a.server.caller import Caller

_LOGGERS: Final = (
    "a2a.server.routes.jsonrpc_dispatcher",
    "a2a.compat.v0_3.jsonrpc_adapter",
    "a2a.utils.error_handlers",
    "a2a.utils.version_validator",
    "a2a.utils.proto_utils",
)

_caller: Final[ContextVar[Caller | None]] = ContextVar("a2a_caller")


def add_filter() -> None:
    for name in _LOGGERS:
        logging.getLogger(name).addFilter(_is_for_the_operator)


@contextmanager
def in_request(caller: Caller | None) -> Iterator[None]:
    """A request for a public card has no caller."""
    token = _caller.set(caller)
    try:
        yield
    finally:
        _caller.reset(token)


def _is_for_the_operator(record: logging.LogRecord) -> bool:
    try:
        caller = _caller.get()
    except LookupError:  # it is not about a request of ours
        return True
    if caller and caller.refusal and caller.refusal.status == HTTPStatus.TOO_MANY_REQUESTS:
        return False  # these come in floods, and are no error of the server's
    is_unreadable = caller and record.exc_info and not caller.was_read
    is_mistake = record.levelno == logging.WARNING or is_unreadable
    # The client has been told of its mistake. At `debug`, the log is too.
    if is_mistake and not logging.getLogger(record.name).isEnabledFor(logging.DEBUG):
        return False
    return keep_text_inert(record)
