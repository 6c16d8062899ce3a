"""What a turn costs as a chat grows, for each framework: `python -m benchmarks.chat [FRAMEWORK ...]`.

Each turn is a message, a tool call and an answer of 500 characters. The scripted provider runs in another process, so
the CPU time is that of durabridge and the framework. "none" is an adapter with no framework, which leaves ours alone.
"""

import asyncio
import importlib
import multiprocessing
import os
import socket
import statistics
import sys
import tempfile
import time

import uvicorn

from durabridge import Admission, App, Identity, Message, TextPart
from durabridge.cli.processes import tune_garbage_collector
from durabridge_adapters.agents import Adapter, Outcome, Tools, Turn
from tests.adapters.conftest import FRAMEWORKS
from tests.adapters.provider import Provider, calls

ANN = Identity("acme", "ann")
ANSWER = "word " * 100
SHOWN = (10, 100, 200)


class NoFramework(Adapter):
    def tools(self) -> Tools:
        return Tools(["look_up"], complete=True)

    async def run(self, turn: Turn) -> Outcome:
        async def answer(*_) -> str:
            return ANSWER

        messages = [*turn.history, {"role": "user", "content": turn.prompt[0]}]
        await turn.model(answer, about=messages, returns=str)
        await turn.tool("look_up", {"order": "A-1"}, answer, returns=str)
        messages += [{"role": "assistant", "call": "look_up"}, {"role": "tool", "content": "<look_up A-1>"}]
        text = await turn.model(answer, about=messages, returns=str)
        return Outcome(text, [*messages, {"role": "assistant", "content": text}])


def provide(listener: socket.socket) -> None:
    provider = Provider()
    provider.script("desk", "more", calls(("look_up", "A-1")), ANSWER)
    uvicorn.Server(uvicorn.Config(provider.asgi, log_level="error")).run([listener])


async def chat(framework: str, folder: str) -> None:
    app = App("chat", store=f"sqlite:///{folder}/{framework}.db")
    is_bare = framework == "none"
    app.add(NoFramework() if is_bare else importlib.import_module(f"tests.adapters.agents.{framework}").desk())
    async with app.running(bridges=False) as running:
        tune_garbage_collector()
        gateway, conversation, seconds, stored = running.gateway, None, [], []
        for number in range(1, SHOWN[-1] + 1):
            message = Message(str(number), "user", (TextPart("more"),))
            began = time.process_time()
            view = await gateway.start(
                ANN, Admission(gateway.spec(None).name, {"message": "more"}, message, conversation)
            )
            view = await gateway.wait(ANN, view.key, lambda status: status.state.is_terminal, 60)
            seconds.append(time.process_time() - began)
            assert view.status.state == "completed", view.status
            conversation = view.conversation_id
            stored.append(sum(map(len, (await running.store.records(view.key, "calls")).values())))
    cells = [f"{statistics.median(seconds[turn - 5 : turn]) * 1000:.0f} ms, {stored[turn - 1]} bytes" for turn in SHOWN]
    print(f"| {framework} | {' | '.join(cells)} |")


if __name__ == "__main__":
    with socket.create_server(("127.0.0.1", 0)) as listener, tempfile.TemporaryDirectory() as folder:
        os.environ["SCRIPTED_PROVIDER"] = f"http://127.0.0.1:{listener.getsockname()[1]}"
        multiprocessing.Process(target=provide, args=[listener], daemon=True).start()
        print(f"| CPU and records of a turn | {' | '.join(f'turn {it}' for it in SHOWN)} |")
        for framework in sys.argv[1:] or ["none", *FRAMEWORKS]:
            asyncio.run(chat(framework, folder))
