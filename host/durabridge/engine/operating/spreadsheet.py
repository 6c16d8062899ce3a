"""Approvals as CSV, in which a spreadsheet takes every cell for text."""

import csv
import io
import json
import re
from collections.abc import AsyncGenerator, AsyncIterable, Iterable
from dataclasses import asdict, fields
from typing import Any, Final

from durabridge.engine.operating.inspection import ApprovalReport
from durabridge.logs import inert, stamp

_TIMES: Final = ("asked_at", "expires_at", "closed_at")
_PLAIN_START: Final = re.compile(r"[^\W\d_]|[{\[]|(?=[0-9a-f]{34}$).*[a-df]|$")  # a letter, JSON or a task's id
_READ_AS_VALUE: Final = re.compile(r"(?i)(true|false)\s*$|(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)\w*\W*\d")
_BEFORE_FORMULA: Final = re.compile(r'(?<=[;\t\n])(?=[\s"]*[-+=@])')  # where a spreadsheet set to ";" starts a cell


async def as_csv(approvals: AsyncIterable[ApprovalReport]) -> AsyncGenerator[bytes]:
    mark = "\N{BYTE ORDER MARK}".encode()  # without it, Excel does not take the file for UTF-8
    yield mark + _csv_line(it.name for it in fields(ApprovalReport))
    async for it in approvals:
        yield _csv_line(_cell(name, value) for name, value in asdict(it).items())


def _csv_line(cells: Iterable[str]) -> bytes:
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(cells)
    return line.getvalue().encode()


def _cell(name: str, value: Any) -> str:
    if value is None or value == ():
        return ""
    if name in _TIMES:
        return stamp(value)
    return _as_text(value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))


def _as_text(text: str) -> str:
    """Add apostrophes where a spreadsheet would run the text as a formula, or read it as a number or a date."""
    text = _BEFORE_FORMULA.sub("'", "\n".join(map(inert, text.split("\n"))))
    return text if _PLAIN_START.match(text) and not _READ_AS_VALUE.match(text) else f"'{text}"
