"""What the command line gives: the URL, headers, arguments and files."""

import json
import math
import mimetypes
import re
import sys
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from durabridge.cli.call.errors import CallError
from durabridge.contract import FilePart


def check_url(url: str) -> None:
    try:
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and url.isprintable()
    except ValueError:
        valid = False
    if not valid:
        raise CallError("The URL must look like http://127.0.0.1:8000 or https://agents.example/a2a.")
    if "@" in parts.netloc:
        raise CallError("The URL takes no user or password. Use --token or --header.")


def read_headers(lines: Sequence[str], token: str | None) -> dict[str, str]:
    """No error repeats a value, which may be a secret."""
    headers = {}
    if token := (token or "").strip():
        if not re.fullmatch(r"[!-~]+", token):
            raise CallError("The token must be ASCII with no spaces. Leave out the word Bearer.")
        headers["authorization"] = f"Bearer {token}"
    for number, line in enumerate(lines, 1):
        found = re.fullmatch(r"([\w!#$%&'*+.^`|~-]+):([\t -~]*)", line.strip(), re.ASCII)
        if not found:
            raise CallError(f"--header number {number} must look like 'Name: value', in ASCII and on one line.")
        headers[found[1].lower()] = found[2].strip()
    return headers


def read_text(given: str) -> str:
    try:
        return (sys.stdin.buffer.read() if given == "-" else given.encode()).decode("utf-8-sig")
    except UnicodeError:
        raise CallError("TEXT is not valid UTF-8. To send bytes, use --file.") from None


def read_arguments(given: str) -> dict[str, Any]:
    """JSON, `@file`, or `-` for standard input."""
    source: str | bytes = given
    if given == "-":
        source = sys.stdin.buffer.read()
    elif given.startswith("@"):
        source = _read_bytes(Path(given[1:]).expanduser())
    try:
        arguments = parse_json(source)
    except ValueError as error:
        hint = f" To read that file, write @{given}." if given.endswith(".json") and source is given else ""
        raise CallError(f"--arguments is not valid JSON: {error}.{hint}") from None
    if not isinstance(arguments, dict):
        raise CallError('--arguments must be a JSON object that holds them by name, such as {"order": "A-1"}.')
    return arguments


def read_file(path: Path) -> FilePart:
    media_type, packing = mimetypes.guess_type(path.name)
    return FilePart.of(path.name, (not packing and media_type) or "application/octet-stream", _read_bytes(path))


def parse_json(source: str | bytes) -> Any:
    """Strict JSON. Python's parser also takes NaN, repeated keys and lone surrogates, which cannot be sent on."""
    try:
        value = json.loads(source, object_pairs_hook=_unique, parse_float=_finite, parse_constant=_finite)
        json.dumps(value, ensure_ascii=False).encode()
    except UnicodeError:
        raise ValueError("it is not valid Unicode. Save it as UTF-8") from None
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    return value


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise ValueError(f"{name!r} is given twice")
    return dict(pairs)


def _finite(text: str) -> float:
    number = float(text)
    if not math.isfinite(number):
        raise ValueError(f"{text} is not a finite number")
    whole, _, fraction = text.partition(".")
    is_large_integer = abs(number) >= 2**53 and set(fraction) == {"0"}  # a float would round it
    return int(whole) if is_large_integer else number


def _read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise CallError(f"Cannot read {path}: {error.strerror}.") from None
