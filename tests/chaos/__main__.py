"""Runs clients against real processes under faults, and checks the history. Exits with 1 on a violation.

The seed fixes the workload and the order of faults. Their timing against each other is the machine's.
"""

import argparse
import asyncio
import os
import shutil
import signal
import sys
import tempfile
import time
from pathlib import Path

from tests.chaos.checker import check
from tests.chaos.databases import DATABASES
from tests.chaos.driver import drive
from tests.chaos.faults import KILLS, OTHERS, schedule
from tests.chaos.history import History
from tests.chaos.report import summary
from tests.chaos.workload import plans


def main():
    parser = argparse.ArgumentParser("python -m tests.chaos", description=__doc__)
    option = parser.add_argument
    option("--store", choices=list(DATABASES), default="sqlite")
    option("--seed", type=int, default=1)
    option("--kills", type=int, default=20, help="SIGKILLs of workers, servers and the database")
    option("--others", type=int, help="pauses, full disks, dropped wakes and SIGTERMs; by default a third of --kills")
    option("--tasks", type=int, default=400)
    option("--only", action="append", choices=[*KILLS, *OTHERS], metavar="FAULT", help="such as 'pause worker'")
    option("--patience", type=float, default=120, help="the seconds that a task may take, and then its webhooks")
    option("--history", type=Path, help="write the history to this file, as JSON lines")
    option("--fail-fast", action="store_true", help="stop at the first violation that shows before the audit")
    option("--without-fence", action="store_true", help="remove the fence check, to see the checker catch it")
    option(
        "--fork", action="store_true", help="start processes quickly, by forking; their CPU time is then not counted"
    )
    options = parser.parse_args()
    others = options.kills // 3 if options.others is None else options.others
    if not (faults := schedule(options.seed, options.store, options.kills, others, options.only)):
        parser.error("these options leave no fault to inflict")

    history, folder = History(plans(options.seed, options.tasks)), Path(tempfile.mkdtemp(prefix="chaos-"))
    print(f"Seed {options.seed} on {options.store}. The store and the logs stay in {folder} unless all goes well.")
    sys.stdout.flush()
    began = time.monotonic()
    try:
        run(history, faults, folder, options)
    except asyncio.CancelledError:
        return "Interrupted."
    finally:
        if options.history:
            history.write(options.history)
    violations = check(history)
    print(f"{'Time':12} {time.monotonic() - began:.0f} s, and {sum(os.times()[:4]):.0f} s of CPU")
    print(summary(history, violations))
    if not violations:
        shutil.rmtree(folder, ignore_errors=True)
    return 1 if violations else 0


def run(history, faults, folder, options):
    async def until_signalled(database):
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            asyncio.get_running_loop().add_signal_handler(number, stop, asyncio.current_task())
        chosen = {name: getattr(options, name) for name in ("seed", "patience", "without_fence", "fail_fast", "fork")}
        await drive(history, faults, folder, database, **chosen)

    def stop(task):
        if not task.cancelling():  # a second signal must not cut the cleaning up short
            task.cancel()

    # Outside the event loop, which waits for a thread that may be starting the database again.
    with DATABASES[options.store](folder) as database:
        asyncio.run(until_signalled(database))


if __name__ == "__main__":
    sys.exit(main())
