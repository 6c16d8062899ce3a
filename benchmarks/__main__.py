"""`python -m benchmarks [NAME ...]`, from the project's folder. `docs/reference/performance.md` has the figures."""

import argparse
import resource
import sys
import tempfile
from pathlib import Path

import uvloop

from benchmarks import callers, growth, operate, postgres, restart, scale, speed

BENCHMARKS = speed.BENCHMARKS | {"restart": restart.restart} | scale.BENCHMARKS | {"operate": operate.operate}
BENCHMARKS |= {"growth": growth.growth, "callers": callers.callers}
BENCHMARKS |= postgres.BENCHMARKS

parser = argparse.ArgumentParser("python -m benchmarks")
parser.add_argument("names", nargs="*", metavar="NAME", help=f"Default: all of {', '.join(BENCHMARKS)}.")
parser.add_argument("--rounds", type=int, default=5)
options = parser.parse_args()
if unknown := set(options.names) - BENCHMARKS.keys():
    parser.error(f"there is no benchmark named {min(unknown)}")
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
sys.stdout.reconfigure(line_buffering=True)
for name in options.names or BENCHMARKS:
    with tempfile.TemporaryDirectory() as folder:
        uvloop.run(BENCHMARKS[name](Path(folder), options.rounds))
