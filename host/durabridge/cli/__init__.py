"""The `durabridge` command."""

import sys
from importlib import metadata
from typing import Annotated

import typer

from durabridge.cli.backup import backup
from durabridge.cli.call import call
from durabridge.cli.doctor import doctor
from durabridge.cli.keys import keys
from durabridge.cli.migrate import migrate
from durabridge.cli.schedules import schedules
from durabridge.cli.serve import serve, work
from durabridge.cli.tasks import tasks
from durabridge.cli.upgrade import upgrade
from durabridge.contract import SetupError

cli = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"durabridge {metadata.version('durabridge')}")
        raise typer.Exit


@cli.callback()
def options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Durable tasks for A2A and MCP."""


cli.command()(serve)
cli.command("worker")(work)
cli.command()(call)
cli.add_typer(tasks, name="tasks")
cli.command()(schedules)
cli.command()(doctor)
cli.command()(backup)
cli.command()(migrate)
cli.command()(upgrade)
cli.add_typer(keys, name="keys")
# Commands that speak a protocol come from other packages, since this one imports no protocol's SDK.
for entry in metadata.entry_points(group="durabridge.commands"):
    cli.command(entry.name)(entry.load())


def main() -> None:
    try:
        cli()
    except SetupError as error:
        sys.exit(f"Error: {error}")
