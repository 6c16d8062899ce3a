"""A page's `next` as an opaque token."""

import base64
import re

from durabridge.contract import InvalidInput, TaskKey


def encode_cursor(position: tuple[float, TaskKey] | None) -> str | None:
    return position and base64.urlsafe_b64encode(f"{position[0]!r} {position[1]}".encode()).decode().rstrip("=")


def decode_cursor(token: str | None) -> tuple[float, TaskKey] | None:
    if not token:
        return None
    try:
        text = base64.urlsafe_b64decode(token + "==").decode("ascii")
    except ValueError:
        text = ""
    if not (found := re.fullmatch(r"(\d{1,12}(?:\.\d{1,20})?(?:e-\d{1,3})?) ([!-~]{1,128})", text)):
        raise InvalidInput("The cursor is not one that this server gave out.")
    return float(found[1]), found[2]
