"""A copy of a table through an identity `map_batches`, against a plain copy."""

import argparse
import sys
import tempfile
from pathlib import Path

import millpond as mp
from common import seconds, verdict

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("table", type=Path, help="a Parquet file or folder")
parser.add_argument("--memory", default="1GiB")
parser.add_argument("--rounds", type=int, default=3)
arguments = parser.parse_args()


def timed(*, is_mapped: bool) -> float:
    """In a new session, so that starting Python's executors and finding the schema count."""
    with mp.Session(memory_limit=arguments.memory) as session, tempfile.TemporaryDirectory() as folder:
        frame = session.read_parquet(arguments.table)
        return seconds(lambda: (frame.map_batches(lambda table: table) if is_mapped else frame).write_parquet(folder))


rounds = [(timed(is_mapped=True), timed(is_mapped=False)) for _ in range(arguments.rounds)]
for mapped, plain in rounds:
    print(f"map_batches {mapped:.1f} s, plain copy {plain:.1f} s")
mapped, plain = map(min, zip(*rounds, strict=True))
sys.exit(not verdict("best time through map_batches over the plain copy's", mapped / plain, 1.5))
