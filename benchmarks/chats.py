"""Many chats at once over A2A, each streaming a reply from a model that gives 50 tokens a second.

The model's clock starts when the client sends its message, and does not slow down for the server. So a token is late by
all the time since the model had it ready, and that includes any wait for the task to start.
"""

import asyncio
import math
import statistics
import time
from contextlib import closing
from functools import partial

from benchmarks.client import Connection, message
from benchmarks.comparing import compare
from benchmarks.servers import Server

RATE = 50
TOKENS = 500
TOKEN = b"token "
RAMP_SECONDS = 4
LATE_SECONDS = 0.25
ROOM = {"DURABRIDGE_CONCURRENCY": "1200"}  # by default one tenant runs 450 tasks at once on a worker


class Chat(Connection):
    """It only counts the tokens in each piece of the stream, which leaves most of a core to the server's disk work."""

    async def run(self):
        self.tokens = self.late = self.worst_seconds = 0
        self._began, self._tail = time.monotonic(), b""
        self._has_completed = False
        await self.a2a("SendStreamingMessage", message=message("chat", tokens=TOKENS, rate=RATE, began=self._began))
        assert self.tokens == TOKENS, (self.tokens, self.received)
        assert self._has_completed, self.received

    def on_body(self, chunk):
        seconds, text = time.monotonic() - self._began, self._tail + chunk
        count = text.count(TOKEN)
        if count and not self.tokens:
            self.first_seconds = seconds
        overdue = math.ceil((seconds - LATE_SECONDS) * RATE)  # how many should have come by now
        if count:
            self.worst_seconds = max(self.worst_seconds, seconds - self.tokens / RATE)
        self.late += max(0, min(self.tokens + count, overdue) - self.tokens)
        self.tokens += count
        self._has_completed |= b"TASK_STATE_COMPLETED" in self.received[-20:] + chunk
        self.received, self._tail = chunk, text[1 - len(TOKEN) :]


async def chat_at_once(count, server):
    async def chat(delay):
        await asyncio.sleep(delay)
        with closing(await Chat.to(server)) as connection:
            await connection.run()
        return connection

    cpu = server.cpu_seconds()
    chats = await asyncio.gather(*(chat(RAMP_SECONDS * it / count) for it in range(count)))
    return {
        "µs of server CPU a token": (server.cpu_seconds() - cpu) / (count * TOKENS) * 1e6,
        "ms to the first token": statistics.median(it.first_seconds for it in chats) * 1000,
        f"% of tokens over {LATE_SECONDS * 1000:.0f} ms late": sum(it.late for it in chats) / (count * TOKENS) * 100,
        "ms that a chat is behind at its worst": statistics.median(it.worst_seconds for it in chats) * 1000,
    }


async def chats(folder, rounds):
    async with Server.ours(folder, **ROOM) as ours, Server.peer(folder, "a2a_stock", "memory") as peer:
        hundred = partial(chat_at_once, 100)
        await compare(rounds, "100 chats", "", partial(hundred, ours), a2a_sdk_in_memory=partial(hundred, peer))
        for count in (200, 400, 600, 1_000):  # the peer would take minutes over each
            await compare(rounds, f"{count:,} chats", "", partial(chat_at_once, count, ours))
