"""Goes through thousands of documents from an uploaded file, and reports on them in a CSV that is safe to open.

    durabridge serve examples/batch.py --store sqlite:///batch.db
    seq -f '{"id": "%05g", "text": "Crème brûlée for two"}' 5000 > documents.jsonl
    python examples/batch_client.py documents.jsonl report.csv

The file is JSON Lines in UTF-8, with one {"id": ..., "text": ...} on each line. Kill the server halfway and start it
again: no finished document is analysed twice.
"""

import csv
import io
import re
from typing import NamedTuple

from pydantic import BaseModel, StrictInt, ValidationError

from durabridge import App, Context, File, StepFailed, TaskError

app = App("batch", description="Analyses documents in bulk.")


class Document(BaseModel):
    id: str | StrictInt
    text: str | None = None  # not required, so that the row for a missing text still has its id


class Analysis(BaseModel):
    title: str
    words: int


class Row(NamedTuple):
    line: int
    id: str = ""
    title: str = ""
    words: int | None = None
    error: str = ""


class Totals(BaseModel):
    analysed: int
    failed: int


async def analyse(text: str) -> Analysis:
    """Stands for the costly part, such as a call to a model."""
    if not text.strip():
        raise TaskError("It has no text.")
    return Analysis(title=text.strip().splitlines()[0][:80], words=len(text.split()))


def parse(line: str) -> Document | str:
    """The document, or what is wrong with it."""
    try:
        return Document.model_validate_json(line)
    except ValidationError as error:
        problem = error.errors()[0]
    if problem["type"] == "string_unicode":
        return "It is not UTF-8. Save the file as UTF-8."
    where = f"{problem['loc'][0]}: " if problem["loc"] else ""
    return f"It is not a JSON object with an id and a text ({where}{problem['msg']})."


def row_for(number: int, document: Document | str, found: Analysis | StepFailed | None) -> Row:
    """Whatever is wrong with a document goes in its own row. Only a TaskError's text is for the client."""
    if isinstance(document, str):
        return Row(number, error=document)
    if isinstance(found, Analysis):
        return Row(number, str(document.id), found.title, found.words)
    return Row(number, str(document.id), error=str(found) if isinstance(found, TaskError) else "The analysis failed.")


def as_text(cell: str) -> str:
    """Puts an apostrophe before what a spreadsheet might run or convert: =1+1, 007, 4111111111111111, MAR1, true.

    Quoting does not stop that. The apostrophe shows in the cell, and a program that reads the file should drop it.
    """
    # Excel splits at semicolons in many countries, so a cell may also begin in the middle of this one.
    cell = re.sub(r"""(?<=[;\t\r\n])(?=[\s"]*[=+@-])""", "'", cell)
    opening = " ".join(cell.lower().split()[:3])
    is_prose = cell[:1].isalpha() and not re.search(r"\d|^(true|false)$", opening)
    return cell if is_prose or not cell else f"'{cell}"


def as_csv(rows: list[Row]) -> bytes:
    writer = csv.writer(text := io.StringIO())
    writer.writerow(Row._fields)
    writer.writerows([as_text(cell) if isinstance(cell, str) else cell for cell in row] for row in rows)
    return text.getvalue().encode("utf-8-sig")  # without the mark, Excel shows é as Ã©


@app.task
async def analyse_all(ctx: Context, documents: File) -> Totals:
    """Analyse a JSON Lines file that has an id and a text on each line. Gives report.csv, with a row for each."""
    text = (await documents.read()).decode("utf-8-sig", "surrogateescape")  # so a bad byte fails only its own line
    lines = {number: parse(line.strip()) for number, line in enumerate(io.StringIO(text, None), 1) if line.strip()}
    if not lines:
        raise TaskError("The file has no documents.")
    if len(lines) >= app.settings.max_steps:  # now, and not after most of the work
        raise TaskError(f"The file has {len(lines):,} documents. Send fewer than {app.settings.max_steps:,} at a time.")
    texts = {number: it.text or "" for number, it in lines.items() if isinstance(it, Document)}
    progress = "{done:,} of {total:,} documents"
    results = await ctx.map(
        "analyse", analyse, texts.values(), concurrency=100, timeout=60, progress=progress, return_exceptions=True
    )
    found = dict(zip(texts, results, strict=True))
    rows = [row_for(number, document, found.get(number)) for number, document in lines.items()]
    failed = sum(bool(row.error) for row in rows)
    if failed == len(rows):
        raise TaskError(f"No document could be analysed. Line {rows[0].line}: {rows[0].error}")
    await ctx.attach("report.csv", as_csv(rows), media_type="text/csv")
    return Totals(analysed=len(rows) - failed, failed=failed)
