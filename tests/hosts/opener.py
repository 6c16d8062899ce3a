from contextlib import asynccontextmanager

from examples.own_host import host


class Opener:
    """Opens the example's host for a `HostApp`, and keeps its `jobs` for the test to look into."""

    def __init__(self, *arguments):
        self._arguments = arguments

    @asynccontextmanager
    async def __call__(self):
        async with host.open_host(*self._arguments) as opened:
            self.jobs = opened.supervisor
            yield opened
