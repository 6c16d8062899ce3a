"""A server's tools, described as tasks."""

import asyncio
import re
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import mcp_types as types

from durabridge import ActionFailed, Hints, SetupError
from durabridge.contract import Schema, TaskSpec
from durabridge.drivers import Description, InDoubt
from durabridge.logs import inert
from durabridge_mcp import additions
from durabridge_mcp.client import reading
from durabridge_mcp.client.endpoint import Endpoint


def describe(endpoint: Endpoint, names: Sequence[str] | None) -> dict[str, Description]:
    """Describes the named tools, or else all of them. It blocks, whether or not an event loop is running."""
    try:
        with ThreadPoolExecutor(1) as thread:
            found = thread.submit(asyncio.run, _describe(endpoint)).result()
    except (ActionFailed, InDoubt) as error:
        raise SetupError(f"Cannot list the tools of {endpoint.address}. {inert(str(error))}") from None
    for name in names or ():
        if name not in found:
            raise SetupError(f"{endpoint.address} has no tool {name!r}. It has: {inert(', '.join(found))}.")
    return found if names is None else {name: found[name] for name in names}


def task_name(tool: str) -> str:
    return re.sub(r"^[.-]|[^A-Za-z0-9_.-]", "_", tool)


async def _describe(endpoint: Endpoint) -> dict[str, Description]:
    async with endpoint.connect() as connection:
        tools = await connection.list_tools()
        specs = reading.read_offer(connection.client, tools).tasks
    by_name = {tool.name: tool for tool in tools}
    return {spec.name: _description(spec, by_name[spec.name]) for spec in specs}


def _description(spec: TaskSpec, tool: types.Tool) -> Description:
    notes = tool.annotations or types.ToolAnnotations()
    title = tool.title or notes.title
    hints = Hints(title, notes.read_only_hint, notes.destructive_hint, notes.idempotent_hint, notes.open_world_hint)
    return Description(task_name(tool.name), spec.description, spec.input_schema, _own(spec.output_schema), hints)


def _own(schema: Schema) -> Schema:
    """The tool's own output schema, without the stand-in that a durabridge server adds to it."""
    match schema.get("anyOf"):
        case [dict(own), additions.STAND_IN]:
            return own | {word: schema[word] for word in schema.keys() & {"$defs"}}
    return schema
