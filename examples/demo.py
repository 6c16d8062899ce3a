"""Starts the indexer over MCP, kills its server halfway, and finishes the same task over A2A.

Run it with `scripts/demo`. It indexes Python's own standard library, and works in a temporary folder.
"""

import asyncio
import re
import subprocess
import sys
import sysconfig
import tempfile
import uuid
from collections import Counter
from contextlib import aclosing, contextmanager
from pathlib import Path

import httpx
from a2a import types as a2a
from a2a.client import ClientConfig, create_client
from mcp import Client
from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress

from durabridge_mcp import wire
from durabridge_mcp.client import Tasks

INDEXER = Path(__file__).with_name("indexer.py")
console = Console(highlight=False, markup=False)


def say(text):
    console.print(f"\n{text}", style="bold")


@contextmanager
def server(folder, log):
    """Yields the URL. On the way out the process gets SIGKILL, and so no chance to tidy up."""
    command = [sys.executable, "-m", "durabridge", "serve", INDEXER, "--port", "0", "--log-level", "info"]
    command += ["--host", "127.0.0.1", "--store", "sqlite:///demo.db"]
    with log.open("w") as stderr:
        process = subprocess.Popen(command, cwd=folder, stdout=subprocess.PIPE, stderr=stderr, text=True)
    try:
        url = next((found[0] for line in process.stdout if (found := re.search(r"http://[^/]+", line))), None)
        if url is None:
            sys.exit(log.read_text())
        console.print(f"   process {process.pid} at {url}")
        yield url
    finally:
        process.kill()
        process.communicate()


@contextmanager
def progress_bar():
    """Yields a function that shows a status text, and returns the share of the work that is done."""
    with Progress("  ", BarColumn(), MofNCompleteColumn(), "files", console=console) as progress:
        bar = progress.add_task("", total=None, visible=False)

        def show(text):
            if not (found := re.match(r"Indexed (\d+) of (\d+)|(\d+) files", text or "")):
                return 0
            done, total = int(found[1] or found[3]), int(found[2] or found[3])
            progress.update(bar, completed=done, total=total, visible=True)
            return done / total

        yield show


async def start_over_mcp(url):
    async with Client(f"{url}/mcp", extensions=[Tasks()]) as client:
        created = await client.session.call_tool("index", {"folder": sysconfig.get_path("stdlib")}, allow_claimed=True)
        console.print(f"   task {created.task_id}")
        with progress_bar() as show:
            while True:
                task = await client.request(wire.GET, wire.TaskParams(task_id=created.task_id))
                if task.status != "working" or show(task.status_message) >= 0.5:
                    return created.task_id
                await asyncio.sleep(0.02)


async def follow_over_a2a(client, task_id):
    with progress_bar() as show:
        async with aclosing(client.subscribe(a2a.SubscribeToTaskRequest(id=task_id))) as events:
            async for event in events:
                status = event.task.status if event.HasField("task") else event.status_update.status
                text = status.message.parts[0].text if status.message.parts else ""
                show(text)
                if status.state == a2a.TaskState.TASK_STATE_INPUT_REQUIRED:
                    return text
    sys.exit("The task ended without asking its question.")


async def answer_over_a2a(client, task_id, text):
    message = a2a.Message(
        message_id=str(uuid.uuid4()), task_id=task_id, role=a2a.Role.ROLE_USER, parts=[a2a.Part(text=text)]
    )
    async for _ in client.send_message(a2a.SendMessageRequest(message=message)):
        pass
    return await client.get_task(a2a.GetTaskRequest(id=task_id))


def check_steps(before, after):
    """The steps run one at a time, so all but the last that the first server began had finished."""
    runs = Counter(before + after)
    repeated = [name for name, count in runs.items() if count > 1 + (name == before[-1])]
    console.print(f"   {len(before)} steps began before the kill, and {len(after)} after it")
    if runs[before[-1]] > 1:
        console.print(f"   the kill cut off the step for {before[-1]}, so that one began again")
    console.print(f"   finished steps that ran twice: {len(repeated)}", style="red" if repeated else "green")
    return not repeated


async def main(folder):
    logs = folder / "first.log", folder / "second.log"
    say("1. Serve examples/indexer.py")
    with server(folder, logs[0]) as url:
        say("2. Start a task with the official MCP client")
        task_id = await start_over_mcp(url)
        say("3. Kill the server with SIGKILL, and start another")
    with server(folder, logs[1]) as url:
        say("4. Follow the same task with the official A2A client")
        async with httpx.AsyncClient(timeout=60) as http:
            client = await create_client(url, ClientConfig(httpx_client=http))
            question = await follow_over_a2a(client, task_id)
            say("5. Answer its question")
            console.print(f"   {question}\n   > yes")
            task = await answer_over_a2a(client, task_id, "yes")

    say(f"6. Result: {a2a.TaskState.Name(task.status.state)}")
    parts = {artifact.name: artifact.parts[0] for artifact in task.artifacts}
    console.print(f"   {parts['reply'].text}")
    for line in parts["index-report.txt"].raw.decode().splitlines()[:3]:
        console.print(f"   {line}")
    say("7. What ran, by the two servers' logs")
    return check_steps(*(re.findall(r"indexing (.+)", log.read_text()) for log in logs))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        sys.exit(0 if asyncio.run(main(Path(temporary))) else 1)
