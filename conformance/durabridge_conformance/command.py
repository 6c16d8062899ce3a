"""`durabridge conform`. Every `durabridge` command loads this, so the SDKs are imported only when it runs."""

import json
import sys
from collections.abc import Callable, Iterable
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from durabridge.extras import why_unusable
from durabridge_conformance.jobs import Job
from durabridge_conformance.outcomes import CannotRun
from durabridge_conformance.restart import run_command
from durabridge_conformance.target import Target


class Level(StrEnum):
    MUST = "must"
    SHOULD = "should"
    PROMISE = "promise"


def _option(metavar: str | None, help: str, *names: str, **options: Any) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, show_default=False, **options)


def conform(
    a2a: Annotated[
        list[str] | None, _option("URL", "The A2A agent. Repeat a URL option for replicas.", "--a2a")
    ] = None,
    mcp: Annotated[list[str] | None, _option("URL", "The MCP endpoint.")] = None,
    control: Annotated[list[str] | None, _option("URL", "The control bridge.")] = None,
    grpc: Annotated[list[str] | None, _option("HOST:PORT", "A2A over gRPC, if not where the card says.")] = None,
    token: Annotated[
        str | None, _option("TOKEN", "A user's bearer token.", "--token", envvar="DURABRIDGE_TOKEN")
    ] = None,
    other_token: Annotated[str | None, _option("TOKEN", "Another user's.", envvar="DURABRIDGE_OTHER_TOKEN")] = None,
    other_name: Annotated[str | None, _option("NAME", "That user's name, as an approver.")] = None,
    receiver: Annotated[str | None, _option("HOST:PORT", "Listen here for the server's webhooks.")] = None,
    receiver_url: Annotated[str | None, _option("URL", "How the server reaches that, if by another address.")] = None,
    task: Annotated[str | None, _option("NAME", "A harmless task of yours, to start in place of the fixtures.")] = None,
    arguments: Annotated[str | None, _option("JSON", "Its arguments.")] = None,
    text: Annotated[str | None, _option("WORDS", "Its text, for an A2A agent that takes no arguments.")] = None,
    restart_cmd: Annotated[str | None, _option("CMD", "A shell command that restarts everything, and returns.")] = None,
    only: Annotated[list[str] | None, _option("ID", "Run these: an id, a part of one, or a glob. May repeat.")] = None,
    skip: Annotated[
        list[str] | None, _option("ID[=WHY]", "Leave these out, or report them as skipped, and why.")
    ] = None,
    binding: Annotated[list[str] | None, _option("NAME", "Run on these bindings only, such as rest.")] = None,
    level: Annotated[list[Level] | None, _option(None, "Run the checks of this level.", case_sensitive=False)] = None,
    timeout: Annotated[float, typer.Option(help="Seconds to wait for a reply, or for a task to get somewhere.")] = 10,
    restart_timeout: Annotated[float, typer.Option(help="The same, for the command and all that follows it.")] = 60,
    pace: Annotated[float, typer.Option(help="Stretch every pause, timer and timeout, for a slow engine.")] = 1,
    json_file: Annotated[Path | None, _option("FILE", "Write a JSON report.", "--json")] = None,
    junit_file: Annotated[Path | None, _option("FILE", "Write a JUnit report.", "--junit")] = None,
    html_file: Annotated[Path | None, _option("FILE", "Write an HTML report.", "--html")] = None,
    list_checks: Annotated[bool, typer.Option("--list", help="List the checks, and run none.")] = False,
) -> None:
    """Check that a deployment keeps its tasks. Exits with 1 if a check failed, and 2 if it could not run."""
    shown: Callable[[str], str] = str
    try:
        # pytest is in the extra for the contract suites, which this command does not run.
        if reason := why_unusable("This", "conformance", ignoring=("pytest", "pytest-asyncio")):
            raise CannotRun(reason)
        from durabridge_conformance import page, reports, runner, terminal

        excuses = _excuses(skip or ())
        runner.select(list(excuses))  # refuses a name that no check has
        left_out = [it for it in skip or () if "=" not in it]
        checks = runner.select(_patterns(only or ()), _patterns(left_out), level or (), _patterns(binding or ()))
        if list_checks:
            return print("\n".join(f"{it.id:42} {it.rule.level:8} {it.source}: {it.title}" for it in checks))
        target = Target(
            urls={"a2a": a2a or (), "mcp": mcp or (), "control": control or ()},
            token=(token or "").strip() or None,
            other_token=(other_token or "").strip() or None,
            job=_job(task, arguments, text),
            restart=partial(run_command, restart_cmd, restart_timeout) if restart_cmd else None,
            timeout=timeout,
            restart_timeout=restart_timeout,
            pace=pace,
            excuses=excuses,
            other_name=other_name,
            grpc=grpc or (),
            receiver=receiver,
            receiver_url=receiver_url,
        )
        shown = target.shown
        checks = [check for check in checks if target.urls[check.protocol]]
        formats = ((json_file, reports.as_json), (junit_file, reports.as_junit), (html_file, page.as_html))
        files = {file: write for file, write in formats if file}
        outcomes = {result.outcome for result in terminal.run(target, checks, files)}
        if outcomes <= {"skipped"}:
            raise CannotRun("No check ran.")
    except CannotRun as error:
        print(f"Error: {shown(str(error))}", file=sys.stderr)
        raise typer.Exit(2) from None
    raise typer.Exit(1 if "failed" in outcomes else 0)


def _patterns(options: Iterable[str]) -> list[str]:
    return [it.strip() for option in options for it in option.split(",") if it.strip()]


def _excuses(skips: Iterable[str]) -> dict[str, str]:
    excuses: dict[str, str] = {}
    for patterns, why in (it.split("=", 1) for it in skips if "=" in it):
        if not (why.strip() and _patterns([patterns])):
            raise CannotRun("--skip takes an id, or an id and a reason: --skip 'restart.action=It retries them.'")
        excuses |= dict.fromkeys(_patterns([patterns]), why.strip())
    return excuses


def _job(name: str | None, arguments: str | None, text: str | None) -> Job | None:
    if name is None:
        if arguments is not None or text is not None:
            raise CannotRun("--arguments and --text need --task, which names the task that they are for.")
        return None
    try:
        parsed = json.loads(arguments or "{}")
    except ValueError as error:
        raise CannotRun(f"--arguments is not JSON: {error}.") from None
    if not isinstance(parsed, dict):
        raise CannotRun('--arguments must be an object that has them by name, such as {"order": "A-1"}.')
    return Job(name, parsed, text)
