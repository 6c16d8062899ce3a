"""Drives tests/apps/demo.py with FastMCP's client, in an environment of its own."""

import asyncio
import sys

import fastmcp_tasks  # noqa: F401  # importing it gives the client the Tasks extension
from fastmcp import Client


async def fill_in(message, response_type, params, context):
    return {"value": 30 if "age" in message else "Ann"}


async def main(url):
    async with Client(f"{url}/mcp", elicitation_handler=fill_in) as client:
        assert "wait_for_durable_task" not in [tool.name for tool in await client.list_tools()]
        print((await client.call_tool("interview")).content[0].text)
        print((await client.call_tool("order", {"count": 2})).structured_content["count"])


asyncio.run(main(sys.argv[1]))
