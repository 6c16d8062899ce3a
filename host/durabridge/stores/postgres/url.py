"""Reads a PostgreSQL store URL. It needs no extra, and no message of it repeats a password.

libpq reads the hosts, the database and the options. The secrets are taken out first, since its errors quote the URL.
"""

import re
from collections.abc import Mapping
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Final
from urllib.parse import quote, unquote

from durabridge.contract import SetupError
from durabridge.extras import require_extra
from durabridge.stores.interface import Access, Clock, Store

DEFAULT_SCHEMA: Final = "durabridge"

_HOST: Final = re.compile(r"(\[[^\]]+\]|[^:\[\]]*)(:[0-9]{0,5})?")
_SECRET_OPTION: Final = re.compile(r".*(password|secret)|scram_.*")
_PLACE_OPTIONS: Final = ("host", "hostaddr", "port", "dbname", "user", "service")


@dataclass(frozen=True, slots=True)
class PostgresUrl:
    shown: str
    schema: str
    without_secrets: str
    secrets: Mapping[str, str] = field(repr=False)

    def open(self, clock: Clock | None, access: Access) -> AbstractAsyncContextManager[Store]:
        require_extra("A PostgreSQL store", "postgres")
        from durabridge.stores.postgres.opening import open_postgres

        return open_postgres(self, clock, access)


def parse(url: str) -> PostgresUrl:
    if re.search(r"[\ud800-\udfff]", url):  # as Python reads such bytes from the command line
        raise SetupError("The store URL holds bytes that are not UTF-8.")
    rest = url.partition("://")[2]
    before_options = re.split(r"\?(?=\w+=)", rest, maxsplit=1)[0]
    # At the last @, so that a password may hold one that is not escaped.
    credentials, _, place = before_options.rpartition("@")
    user, _, password = credentials.partition(":")
    place = place.removesuffix("?")
    hosts = place.partition("/")[0].split(",")
    if "?" in place or not all(_HOST.fullmatch(host) for host in hosts):
        raise SetupError(
            "The store URL must look like postgresql://user:password@host:5432/database?option=value. "
            "In a password, write ? as %3F."
        )
    options = _read_options(rest[len(before_options) + 1 :])
    schema = options.pop("schema", DEFAULT_SCHEMA)
    if not re.fullmatch(r"(?!pg_)[A-Za-z0-9_-]{1,63}", schema):
        raise SetupError("The store URL's schema must be 1 to 63 letters, digits, _ or -, and not begin with pg_.")
    secrets = {"password": unquote(password)} if password else {}
    secrets |= {name: options.pop(name) for name in tuple(options) if _SECRET_OPTION.fullmatch(name)}

    base = f"postgresql://{quote(unquote(user), safe='')}@{place}" if user else f"postgresql://{place}"
    shown: dict[str, str] = {name: options[name] for name in _PLACE_OPTIONS if name in options}
    if schema != DEFAULT_SCHEMA:
        shown["schema"] = schema
    return PostgresUrl(base + _as_query(shown), schema, base + _as_query(options), secrets)


def _read_options(query: str) -> dict[str, str]:
    options: dict[str, str] = {}
    for pair in filter(None, query.split("&")):
        name, equals, value = map(unquote, pair.partition("="))
        if not (equals and re.fullmatch(r"\w+", name, re.ASCII)):
            raise SetupError("Each option of the store URL must be name=value. In a value, write & as %26.")
        options[name] = value
    return options


def _as_query(options: Mapping[str, str]) -> str:
    pairs = [f"{name}={quote(value, safe='/,:')}" for name, value in options.items()]
    return "?" + "&".join(pairs) if pairs else ""
