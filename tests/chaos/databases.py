"""The database servers under test. SQLite has none."""

import asyncio
import resource
import signal
from contextlib import contextmanager, nullcontext, suppress

from tests.postgreses import Postgreses
from tests.redises import Redises


class Database:
    def __init__(self, server):
        self.server, self.url = server, server.url

    async def restart(self):
        """A crash, after which it has room on its disk again."""
        self.server.kill()
        await asyncio.to_thread(self.server.start)


class RedisDatabase(Database):
    def send_signal(self, number):
        self.server.process.send_signal(number)

    def fill_disk(self):
        """Redis dies at the write that does not fit, and leaves half of it in its log."""
        sizes = [0]
        for file in self.server.folder.glob("appendonlydir/*.incr.aof"):
            with suppress(FileNotFoundError):  # a rewrite has just replaced it
                sizes.append(file.stat().st_size)
        limit_files(self.server.process.pid, max(sizes) + 1000)


class PostgresDatabase(Database):
    def send_signal(self, number):
        {signal.SIGSTOP: self.server.freeze, signal.SIGCONT: self.server.thaw}[number]()

    def fill_disk(self):
        """A table that cannot grow fails a statement, and a log that cannot be written stops the server."""
        self.server.limit_files(10_000)


@contextmanager
def redis(folder):
    with Redises(folder) as redises:
        # Early rewrites keep its restarts short, and let faults land in a rewrite.
        yield RedisDatabase(redises.server("--auto-aof-rewrite-min-size", "8mb"))


@contextmanager
def postgres(folder):
    with Postgreses() as postgreses:
        # With these settings, a commit that the store did not make synchronous is lost in a crash.
        yield PostgresDatabase(postgreses.server(synchronous_commit="off", wal_writer_delay="10s"))


DATABASES = {"sqlite": lambda folder: nullcontext(), "redis": redis, "postgres": postgres}


def limit_files(pid, size):
    _, most = resource.getrlimit(resource.RLIMIT_FSIZE)
    with suppress(ProcessLookupError):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (size or most, most))
