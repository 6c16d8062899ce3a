"""Indexes the Python files in a folder, and asks before it writes its report.

durabridge serve examples/indexer.py:app --store sqlite:///indexer.db
"""

import ast
import logging
from pathlib import Path

from pydantic import BaseModel

from durabridge import App, Context, TaskError

app = App("indexer", description="Indexes folders of Python code.")
logger = logging.getLogger("indexer")


class Entry(BaseModel):
    file: str
    lines: int
    functions: int | None  # None if the file does not parse


def list_files(folder: str) -> list[Path]:
    if not Path(folder).is_dir():
        raise TaskError(f"There is no folder {folder}.")
    found = [*Path(folder).glob("*.py"), *Path(folder).glob("*/*.py")]
    return sorted(path for path in found if path.parent.name not in ("test", "tests"))


def index_file(path: Path) -> Entry:
    logger.info("indexing %s/%s", path.parent.name, path.name)
    source = path.read_bytes()
    try:
        functions = sum(isinstance(it, ast.FunctionDef | ast.AsyncFunctionDef) for it in ast.walk(ast.parse(source)))
    except (SyntaxError, ValueError):
        functions = None
    return Entry(file=path.name, lines=len(source.splitlines()), functions=functions)


def write_report(entries: list[Entry]) -> str:
    largest_first = sorted(entries, key=lambda entry: -entry.lines)
    report = "".join(f"{it.lines:6} lines {it.functions or 0:4} functions  {it.file}\n" for it in largest_first)
    Path("index-report.txt").write_text(report, encoding="utf-8")
    return report


@app.task
async def index(ctx: Context, folder: str) -> str:
    """Count the lines and functions of each Python file in a folder and its direct subfolders, except tests."""
    paths = await ctx.step("list", list_files, folder)
    entries = []
    for number, path in enumerate(paths, 1):
        entries.append(await ctx.step(f"index-{number}", index_file, path))
        await ctx.progress(f"Indexed {number} of {len(paths)} files")

    summary = f"{len(entries)} files, {sum(entry.lines for entry in entries):,} lines."
    if not await ctx.ask("write", f"{summary} Write index-report.txt?", bool):
        return f"{summary} No report was written."
    await ctx.attach("index-report.txt", await ctx.step("report", write_report, entries))
    return f"{summary} The report is in index-report.txt."
