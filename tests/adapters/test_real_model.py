"""SmolLM2 (135M, by Hugging Face, Apache-2.0) in llama.cpp's server, behind Pydantic AI's OpenAI client."""

import asyncio
import runpy
import signal
import socket
import subprocess
from contextlib import suppress
from pathlib import Path

import httpx
import pytest
from a2a.types import GetTaskRequest, SubscribeToTaskRequest

from tests import tools
from tests.clients import a2a_client, assemble, reply_of, send
from tests.support import eventually

pytestmark = [pytest.mark.install, pytest.mark.timeout(600)]

AGENT = """
from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider

model = OpenAIChatModel("smollm2", provider=OpenAIProvider(base_url="{url}/v1", api_key="none"))
agent = Agent(model, model_settings=dict(temperature=0, max_tokens=30, extra_body=dict(cache_prompt=False)))
"""
FIRST = "My cat is called Biscuit. Write one paragraph about Biscuit."


@pytest.fixture
async def llama(http):
    weights = tools.TOOLS / "smollm2.gguf"
    if not weights.exists():
        python = tools.python_with("gguf", "gguf", "huggingface_hub", "ml_dtypes", "safetensors")
        await tools.run(python, Path(__file__).with_name("to_gguf.py"), "HuggingFaceTB/SmolLM2-135M-Instruct", weights)
    program = tools.from_conda_forge("llama", "llama.cpp=*=cpu*") / "llama-server"
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    options = ["--model", weights, "--host", "127.0.0.1", "--port", str(port), "--threads", "1", "--ctx-size", "1024"]
    server = subprocess.Popen([program, *options, "--parallel", "1", "--log-disable"])
    server.url = f"http://127.0.0.1:{port}"

    async def is_ready():
        with suppress(httpx.TransportError):
            return (await http.get(f"{server.url}/health")).is_success

    try:
        await eventually(is_ready)
        yield server
    finally:
        server.kill()
        server.wait()


async def test_killed_mid_stream_it_says_what_it_says_outside_and_remembers(llama, processes, tmp_path):
    file = tmp_path / "pets.py"
    file.write_text(AGENT.format(url=llama.url))
    arguments = (f"{file}:agent", "--tokens", tools.ROOT / "examples" / "callers.toml")
    server, outside = await asyncio.gather(processes.serve(*arguments), runpy.run_path(str(file))["agent"].run(FIRST))

    async with a2a_client(server.url, streaming=False) as client:
        task = await send(client, FIRST, configuration={"returnImmediately": True})
    async with a2a_client(server.url, streaming=True) as client:
        async for response in client.subscribe(SubscribeToTaskRequest(id=task.id)):
            if assemble([response]):
                llama.send_signal(signal.SIGSTOP)
                break
    await server.signal(signal.SIGKILL)
    llama.send_signal(signal.SIGCONT)
    server = await processes.serve(*arguments)

    async with a2a_client(server.url) as client:
        second = await send(client, "What is my cat called?", contextId=task.context_id)
        first = await client.get_task(GetTaskRequest(id=task.id))
    assert reply_of(first).strip() == outside.output.strip()
    assert int(first.metadata["usage"]["tokens"]) == outside.usage.total_tokens
    assert "Biscuit" in reply_of(second)
