"""What stands in for the world outside a task: an approver, a bank, and I/O that ends in any order."""

import asyncio
from collections import Counter

from durabridge import idempotency_key

YES = {"approved": True}


class Bank:
    """`mishaps` are raised by the next payments, after the money has moved."""

    def __init__(self, *mishaps):
        self.log, self.keys, self.mishaps = [], [], list(mishaps)

    async def pay(self, amount: int) -> int:
        self.log.append(amount)
        self.keys.append(idempotency_key())
        if self.mishaps:
            mishap = self.mishaps.pop(0)
            if isinstance(mishap, Exception):
                raise mishap
            await mishap()
        return amount

    def take_back(self, amount):
        self.log.append(-amount)
        self.keys.append(idempotency_key())


class Arrivals:
    """Lets branches through in an order that the engine cannot see, as I/O does."""

    def __init__(self, *orders):
        self.orders = list(orders)

    def begin(self):
        self.order = self.orders.pop(0)
        self.events = {name: asyncio.Event() for name in self.order}
        asyncio.get_running_loop().call_soon(self.events[self.order[0]].set)

    async def wait(self, name):
        await self.events[name].wait()
        for following in self.order[self.order.index(name) + 1 :][:1]:
            self.events[following].set()


class Log(Counter):
    async def note(self, what):
        self[what] += 1
        return what


def from_thread(loop, call):
    return asyncio.run_coroutine_threadsafe(call, loop).result()
