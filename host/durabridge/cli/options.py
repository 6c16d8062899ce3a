"""Options that several commands take."""

import re
from typing import Annotated, Final

import typer

from durabridge.stores import DEFAULT_URL

StoreUrl = Annotated[str, typer.Option("--store", envvar="DURABRIDGE_STORE", help="The store's URL.")]
AppStoreUrl = Annotated[
    str | None,
    typer.Option(
        "--store", envvar="DURABRIDGE_STORE", help=f"The store's URL. Default: the app's, else {DEFAULT_URL}."
    ),
]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON. Times are Unix seconds.")]

_UNITS: Final = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def duration_option(help: str, metavar: str = "AGE") -> object:
    return typer.Option(parser=duration, metavar=metavar, help=help)


def duration(text: str) -> float:
    found = re.fullmatch(r"([0-9]{1,9}(?:\.[0-9]+)?)([smhdw])", text)
    if not found:
        raise typer.BadParameter(f"{text!r} is not a number with a unit, such as 90s, 15m, 12h, 30d or 2w.")
    return float(found[1]) * _UNITS[found[2]]
