"""Finds the driver for a store's URL, in the entry-point group `durabridge.stores`."""

from collections.abc import Mapping
from functools import cache
from importlib.metadata import EntryPoint, entry_points
from typing import Final

from durabridge.contract import SetupError
from durabridge.stores.interface import Location

FORMS: Final = (
    "Use sqlite:///relative/path.db, sqlite:////absolute/path.db, postgresql://host/database or redis://host:6379."
)


def locate_store(url: str) -> Location:
    """An error repeats no more of a URL than its scheme, since the rest may hold a password."""
    scheme, separator, _ = url.partition("://")
    if not separator or not scheme.replace("+", "").isalnum():
        raise SetupError(f"The store must be given as a URL. {FORMS}")
    driver = installed().get(scheme.lower().partition("+")[0])
    if driver is None:
        raise SetupError(f"There is no store for {scheme}:// URLs. {FORMS}")
    location: Location = driver.load()(url)
    return location


@cache
def installed() -> Mapping[str, EntryPoint]:
    return {it.name: it for it in entry_points(group="durabridge.stores")}
