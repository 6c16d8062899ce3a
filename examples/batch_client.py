"""Calls examples/batch.py as an MCP client that knows nothing of tasks: it uploads, waits, and saves the report.

    python examples/batch_client.py documents.jsonl report.csv [http://127.0.0.1:8000]

Set TOKEN if the server wants one. If either side is stopped, the same command picks the same task up again.
"""

import argparse
import asyncio
import os
import sys
from pathlib import Path

import httpx2
from mcp import Client, MCPError
from mcp.client.streamable_http import streamable_http_client


async def show(progress: float, total: float | None, message: str | None) -> None:
    print(message, file=sys.stderr)


async def main(documents: Path, report: Path, url: str) -> str | None:
    """Returns what went wrong, if anything did."""
    headers = {"Authorization": f"Bearer {token}"} if (token := os.environ.get("TOKEN")) else {}
    async with httpx2.AsyncClient(headers=headers, timeout=60) as http:
        # MCP has no uploads, so the file goes over plain HTTP and the tool gets its id.
        upload = await http.post(f"{url}/tasks/files", params={"name": documents.name}, content=documents.read_bytes())
        if upload.status_code != 201:
            return f"The upload was refused with {upload.status_code}: {upload.text}"
        file = upload.json()["id"]  # the same for the same file, which makes it a good key

        async with Client(streamable_http_client(f"{url}/mcp", http_client=http)) as client:
            arguments = {"documents": file, "idempotency_key": f"{file} to {report.name}"}
            result = await client.call_tool("analyse_all", arguments, progress_callback=show)
            # A call lasts 25 s at most. Until the task has ended, its result only names the task.
            while task := (result.structured_content or {}).get("durableTask"):
                arguments = {"task_id": task["taskId"]}
                result = await client.call_tool("wait_for_durable_task", arguments, progress_callback=show)
            if result.is_error:
                return result.content[0].text

            [link] = [block for block in result.content if block.type == "resource_link"]
            [csv] = (await client.read_resource(link.uri)).contents
            report.write_bytes(csv.text.encode())  # as bytes, or Windows would change the line ends
            print("{analysed:,} analysed, {failed:,} failed.".format_map(result.structured_content), f"See {report}.")
            return None


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Analyse a JSON Lines file of documents.")
    parser.add_argument("documents", type=Path)
    parser.add_argument("report", type=Path)
    parser.add_argument("url", nargs="?", default="http://127.0.0.1:8000")
    try:
        problem = asyncio.run(main(**vars(parser.parse_args())))
    except* (OSError, httpx2.TransportError, MCPError) as errors:
        while isinstance(errors, ExceptionGroup):  # the SDK nests them
            errors = errors.exceptions[0]
        problem = f"{type(errors).__name__}: {errors}"
        problem += "" if isinstance(errors, OSError) else "\nRun the same command again to carry on."
    sys.exit(problem)
