"""Tasks in the middle of a call to an agent. Release 0.1.0 made `unfinished-0.1.0.db.gz`, by running this file."""

import asyncio
import gzip
import sqlite3
import tempfile
from functools import partial
from pathlib import Path
from unittest.mock import patch

from durabridge import Admission, App, Context, Settings
from durabridge_a2a import RemoteAgent
from durabridge_a2a.client.connection import Endpoint
from durabridge_a2a.client.link import AgentLink
from tests.remote.stock import Scripted
from tests.support import ANN, Caller, FakeClock, eventually, served

FIXTURE = Path(__file__).with_name("unfinished-0.1.0.db.gz")
CITY = ("INPUT_REQUIRED", {"text": "City?"})
PAY = ("INPUT_REQUIRED", {"data": {"kind": "tool-approval-request", "approvals": [{"toolCallId": "pay"}]}})
CASES = ("working", "asking", "approving", "answered", "asking again", "over", "to cancel", "served")


class Agents:
    """One scripted agent for each case, under an address that is the same in every run."""

    def __init__(self):
        self.scripted = {case: Scripted() for case in CASES}

    async def __call__(self, scope, receive, send):
        await self.scripted[CASES[int(scope["path"].split("/")[1])]](scope, receive, send)

    def make_app(self, url, store, clock):
        app, agents = App("calls", store=store, clock=clock, settings=Settings(poll_seconds=0.005)), {}
        for number, (case, scripted) in enumerate(self.scripted.items()):
            scripted.url, scripted.stamps = f"{url}/{number}", False
            with patch("durabridge_a2a.client.agent.AgentLink", partial(link_to, scripted.url)):
                agents[case] = RemoteAgent(f"http://agent.test/{number}")
        agents["served"].register(app, "served")

        @app.task
        async def call(ctx: Context, case: str) -> str:
            result = await agents[case].call(ctx, "job", ["work", {"size": 1}], timeout=86_400, progress=True)
            return await ctx.step("use", read, result) + (await ctx.ask("more", "More?") if case == "over" else "")

        return app


def link_to(real_url, endpoint, send_seconds):
    link = AgentLink(Endpoint(real_url), send_seconds)
    link.url = endpoint.url  # which is what a task records
    return link


def read(result) -> str:
    return result.text


async def parked(store, key):
    async def is_parked():
        row = await store.get(key)
        return row.lease is None and (row.due_at is None or row.due_at > store.now())

    await eventually(is_parked)


async def make(store):
    agents, clock = Agents(), FakeClock()
    async with served(agents, lifespan="off") as url, agents.make_app(url, store, clock).running(bridges=False) as run:
        caller = Caller(run)
        for case, agent in agents.scripted.items():
            agent.says(*{"approving": PAY}.get(case, CITY if case.startswith(("ask", "answer")) else ("WORKING",)))
            name, arguments = ("served", {"message": "work"}) if case == "served" else ("call", {"case": case})
            key = (await caller.gateway.start(ANN, Admission(name, arguments, conversation_id=case))).key
            await parked(caller.store, key)
            if case == "asking again":
                agent.on_message = lambda agent=agent: agent.says("INPUT_REQUIRED", {"text": "Street?"})
            if case in ("answered", "asking again"):
                await caller.answer(key, "job:question", "Oslo")
                await eventually(lambda agent=agent: len(agent.messages) == 2)
            if case == "over":
                agent.says("COMPLETED", {"text": "done"})
                clock.advance(1)
                await caller.asked(key, "more")
            await parked(caller.store, key)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(make(f"sqlite:///{folder}/made.db"))
        sqlite3.connect(f"{folder}/made.db").execute(f"VACUUM INTO '{folder}/whole.db'")
        FIXTURE.write_bytes(gzip.compress(Path(folder, "whole.db").read_bytes(), mtime=0))
