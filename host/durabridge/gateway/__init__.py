"""Ownership checks and projections, done once for every protocol."""

from durabridge.gateway.answers import checked_answer, fit
from durabridge.gateway.arguments import checked_arguments
from durabridge.gateway.checking import exact_json
from durabridge.gateway.cursors import decode_cursor, encode_cursor
from durabridge.gateway.gateway import Gateway
from durabridge.gateway.usage import usage_texts
from durabridge.gateway.views import INTERNAL_ERROR, Notification, TaskView, Waiting
from durabridge.gateway.waking import wake

__all__ = [
    "INTERNAL_ERROR",
    "Gateway",
    "Notification",
    "TaskView",
    "Waiting",
    "checked_answer",
    "checked_arguments",
    "decode_cursor",
    "encode_cursor",
    "exact_json",
    "fit",
    "usage_texts",
    "wake",
]
