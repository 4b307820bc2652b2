import argparse
import sys
import tempfile
from pathlib import Path

from generator.harness import Harness

# The tables are made anew for each run of this many seeds.
_SEEDS_PER_TABLES = 500

parser = argparse.ArgumentParser(prog="python -m generator", description="Compare split with unsplit DuckDB.")
parser.add_argument("--first", type=int, default=0, help="the first seed")
parser.add_argument("--count", type=int, default=20_000, help="how many queries to compare")
parser.add_argument("--before", type=int, default=sys.maxsize, help="the seed to stop at, whatever the count")
arguments = parser.parse_args()

seed, compared, wrong = arguments.first, 0, 0
while compared < arguments.count and seed < arguments.before:
    block = seed // _SEEDS_PER_TABLES
    with tempfile.TemporaryDirectory() as folder, Harness(Path(folder), block, 1 + (block % 4 == 3)) as harness:
        while compared < arguments.count and seed < min(arguments.before, (block + 1) * _SEEDS_PER_TABLES):
            outcome, seed = harness.check(seed), seed + 1
            compared += outcome != "skipped"
            if outcome not in (None, "skipped"):
                wrong += 1
                print(outcome, flush=True)
    print(f"{compared} compared, {wrong} differ, next seed {seed}", flush=True)
sys.exit(wrong > 0)
