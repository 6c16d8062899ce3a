"""Upgrades a large SQLite file of format 1.

python -m benchmarks.sqlite_file TASKS [FOLDER]
"""

import asyncio
import gzip
import resource
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

import apsw

from durabridge.stores import open_store
from durabridge.stores.sqlite.files import size_of

FIXTURE = Path(__file__).parents[1] / "tests" / "stored" / "sqlite-1.db.gz"

COPIES = """
    CREATE TEMP TABLE model AS SELECT * FROM tasks WHERE state = 'failed' LIMIT 1;
    WITH RECURSIVE numbers (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < ?)
    INSERT INTO tasks
    SELECT 1000 + n, hex(randomblob(17)), json_array('acme', 'user' || (n % 1000)), hex(randomblob(17)), n,
           version, state, updated_at + n, queue, due_at + n, NULL, NULL, header
    FROM numbers, model;
    INSERT INTO events SELECT tasks.id, lasting, events.id, data FROM tasks CROSS JOIN events
    WHERE tasks.id > 1000 AND task = (SELECT id FROM model);
    INSERT INTO records SELECT tasks.id, section, name, data FROM tasks CROSS JOIN records
    WHERE tasks.id > 1000 AND task = (SELECT id FROM model);
    """


def make_old_file(path: Path, tasks: int) -> None:
    path.write_bytes(gzip.decompress(FIXTURE.read_bytes()))
    with closing(apsw.Connection(str(path))) as db:
        db.execute("PRAGMA journal_mode = OFF; PRAGMA synchronous = OFF").fetchall()
        with db:
            db.execute(COPIES, (tasks,))
        db.pragma("journal_mode", "WAL")


async def measure(path: Path) -> None:
    async def watch_the_disk() -> None:
        while True:
            sizes.append(size_of(path, f"{path}-wal"))
            await asyncio.sleep(0.05)

    sizes = [size_of(path)]
    watching = asyncio.create_task(watch_the_disk())
    began, cpu = time.monotonic(), time.process_time()
    async with open_store(f"sqlite:///{path}"):
        print(f"upgrade: {time.monotonic() - began:.1f} s, of which CPU {time.process_time() - cpu:.1f} s")
        print(f"memory: {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000:.0f} MB at most")
        print(f"files: {sizes[0] / 1e6:.0f} MB before, {max(sizes) / 1e6:.0f} at most, {size_of(path) / 1e6:.0f} after")
        watching.cancel()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(dir=sys.argv[2] if sys.argv[2:] else None) as folder:
        make_old_file(Path(folder) / "tasks.db", int(sys.argv[1]))
        asyncio.run(measure(Path(folder) / "tasks.db"))
