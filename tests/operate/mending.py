"""A world that is broken until a test mends it, and retries the task."""

from collections import Counter
from itertools import count

from durabridge import idempotency_key


class World:
    def __init__(self):
        self.is_broken, self.did, self.keys, self._numbers = True, Counter(), [], count(1)

    async def do(self, what: str) -> str:
        self.did[what] += 1
        return what

    async def fragile(self, what: str = "fragile") -> str:
        if self.is_broken:
            raise KeyError(what)
        return await self.do(what)

    async def reserve(self) -> int:
        self.keys.append(idempotency_key())
        return next(self._numbers)

    async def release(self, number):
        self.did[f"release {number}"] += 1


async def mended(harness, world, task, state="failed", **options):
    assert task.state == state, task
    world.is_broken = False
    return await harness.retry(task, **options)
