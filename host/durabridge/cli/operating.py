"""What the operator's commands share: their options, and the way to a store that is already there."""

import asyncio
import re
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Annotated, Final, TypeVar

import typer

from durabridge.contract import RequestError, SetupError, Unavailable
from durabridge.logs import inert
from durabridge.stores import Store, observe_store, open_store

T = TypeVar("T")

StoreUrl = Annotated[str, typer.Option("--store", envvar="DURABRIDGE_STORE", help="The store's URL.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON. Times are Unix seconds.")]

_UNITS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def duration(text: str) -> float:
    if not (found := re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])", text)):
        raise typer.BadParameter(f"{text!r} is not a number with a unit, such as 90s, 15m, 12h, 30d or 2w.")
    return float(found[1]) * _UNITS[found[2]]


def on_store(url: str, work: Callable[[Store], Awaitable[T]], *, writes: bool = False) -> T:
    async def run() -> T:
        async with open_store(url, create=False) if writes else observe_store(url) as store:
            return await work(store)

    with refusals():
        return asyncio.run(run())


@contextmanager
def refusals() -> Iterator[None]:
    """One line and exit code 1. The line may quote a client."""
    try:
        yield
    except (RequestError, SetupError) as error:
        cause = f" ({error.__cause__})" if isinstance(error, Unavailable) and error.__cause__ else ""
        typer.echo(f"Error: {inert(str(error) + cause)}", err=True)
        raise typer.Exit(1) from None
