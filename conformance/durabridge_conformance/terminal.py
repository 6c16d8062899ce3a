"""A run at a terminal: live progress, then the summary and the reports, however the run ends."""

import asyncio
import logging
import signal
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from rich.console import Console
from rich.progress import Progress, TextColumn

from durabridge_conformance import reports, runner
from durabridge_conformance.checks import CHECKS, Check
from durabridge_conformance.outcomes import CannotRun
from durabridge_conformance.runner import Result
from durabridge_conformance.target import Target


def run(
    target: Target, checks: Sequence[Check], files: Mapping[Path, Callable[[Sequence[Result]], str]]
) -> list[Result]:
    # Empty reports are written first, so that a wrong path fails at once and no old report is mistaken for a new one.
    for file, render in files.items():
        _write(file, render([]))
    logging.getLogger().addHandler(logging.NullHandler())  # or the SDKs print what a server sent, unfiltered
    with suppress(ValueError):  # off the main thread
        signal.signal(signal.SIGTERM, lambda *_: signal.raise_signal(signal.SIGINT))
    console = Console(highlight=False)
    began = time.monotonic()
    results: list[Result] = []
    columns = (*Progress.get_default_columns()[:2], TextColumn("{task.completed}"))
    progress = Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
    bar = progress.add_task("Checking", total=None)  # which bindings the server offers is not known yet

    def report(result: Result) -> None:
        results.append(result)
        console.print(reports.line(result), soft_wrap=True)
        progress.advance(bar)

    try:
        with progress:
            return asyncio.run(runner.run(target, checks, report))
    finally:
        if results:
            results.sort(key=lambda result: CHECKS.index(result.check))
            reports.print_summary(console, results, time.monotonic() - began)
            for file, render in files.items():
                _write(file, render(results))


def _write(file: Path, text: str) -> None:
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_text(text, encoding="utf-8")
    except OSError as error:
        raise CannotRun(f"Cannot write {file}: {error.strerror}.") from None
