"""Finds the store's schema, or makes it."""

from contextlib import suppress
from importlib.resources import files
from typing import Final

from psycopg import errors

from durabridge.contract import SetupError
from durabridge.stores.postgres.server import Server
from durabridge.stores.postgres.session import Session

FORMAT: Final = 2
CREATE_SECONDS: Final = 20

_SCRIPTS: Final = ("tables", "reads", "writes", "quotas")

# A bitmap scan would also pass over the same dead index entries again and again, where an index scan marks them.
_SETTINGS: Final = """
    SET search_path = :schema, pg_temp
    SET plan_cache_mode = force_generic_plan
    SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
"""

_CONTENTS: Final = """
    SELECT has_schema_privilege(oid, 'USAGE'),
           EXISTS (SELECT FROM pg_class WHERE relnamespace = it.oid)
               OR EXISTS (SELECT FROM pg_proc WHERE pronamespace = it.oid),
           EXISTS (
               SELECT FROM pg_class JOIN pg_attribute ON attrelid = pg_class.oid
               WHERE relnamespace = it.oid AND relname = 'durabridge' AND attname = 'format'
           )
    FROM pg_namespace AS it WHERE nspname = $1
"""


async def prepare(server: Server, session: Session, *, may_create: bool) -> str:
    """Returns the store's identity."""
    where = f"The schema {server.schema} of {server.url.shown}"
    contents = await session.ask(_CONTENTS, server.url.schema)
    [(is_usable, has_contents, is_ours)] = contents or [(True, False, False)]
    if not is_usable:
        raise SetupError(f"{where} is closed to this role. Grant it USAGE, or name another schema with ?schema=NAME.")
    if has_contents and not is_ours:
        raise SetupError(f"{where} is another program's. Give durabridge a schema of its own, with ?schema=NAME.")
    if not is_ours:
        if not may_create:
            raise SetupError(f"There is no store at {server.url.shown}.")
        await _create(server, session, has_schema=bool(contents))
    [(format,)] = await session.ask(f"SELECT max(format) FROM {server.schema}.durabridge")
    if format != FORMAT:
        raise SetupError(
            f"{where} is in store format {format}, and this durabridge reads up to format {FORMAT}. Upgrade durabridge."
        )
    [(identity,)] = await session.ask(f"SELECT {server.schema}.identity()")
    return str(identity)


async def _create(server: Server, session: Session, *, has_schema: bool) -> None:
    # Even with IF NOT EXISTS, CREATE SCHEMA needs a right on the database.
    parts = [] if has_schema else ["CREATE SCHEMA :schema;"]
    parts.append("SET LOCAL search_path = :schema;")
    parts += [(files(__package__) / "sql" / f"{name}.sql").read_text() for name in _SCRIPTS]
    script = "\n".join(parts).replace(":settings", _SETTINGS.strip()).replace(":schema", server.schema)
    try:
        # Of several processes that do this at once, the others wait for the first and then find its names taken.
        with suppress(errors.UniqueViolation, errors.DuplicateSchema, errors.DuplicateTable, errors.DuplicateObject):
            await session.run_script(script, CREATE_SECONDS)
    except errors.InsufficientPrivilege as error:
        raise SetupError(
            f"Cannot make the store {server.url.shown}: {error.diag.message_primary}. Have an administrator run "
            f"CREATE SCHEMA {server.schema} AUTHORIZATION <this role>, or grant the role CREATE."
        ) from error
