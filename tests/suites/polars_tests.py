"""Runs Polars' own tests with Millpond as their engine and splitting forced, and lists each failure with its cause.

    python -m suites.polars_tests POLARS_UNIT [PATH under tests/unit ...]

First with `strict=True`. What fails is run again without it, and then on Polars alone, where it must pass to count.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

HERE = Path(__file__).resolve().parent


def outcomes(root, tests, **variables):
    with tempfile.NamedTemporaryFile("r") as lines:
        paths = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
        environment = (
            os.environ | variables | {"POLARS_SUITE": lines.name, "PYTHONPATH": paths, "POLARS_MAX_THREADS": "1"}
        )
        command = [sys.executable, "-m", "pytest", "-p", "polars_plugin", "-p", "no:cacheprovider", "--timeout", "300"]
        if tests:
            subprocess.run(
                [*command, "--continue-on-collection-errors", *tests], cwd=root, env=environment, capture_output=True
            )
        return {line["test"]: line for line in map(json.loads, lines) if line["outcome"] != "skipped"}


def failed(found):
    return [test for test, line in found.items() if line["outcome"] == "failed"]


def main(folder, *paths):
    root = Path(folder, "py-polars")
    strict = outcomes(root, [f"tests/unit/{path}" for path in paths or [""]], POLARS_STRICT="1")
    lenient = outcomes(root, failed(strict))
    broken = set(failed(outcomes(root, failed(lenient), POLARS_ALONE="1")))
    is_met, count = bool(strict), len(strict) - len(broken)
    for name, found, target in (("strict", strict, 0.9), ("by default", lenient, 0.995)):
        failures = [test for test in failed(found) if test not in broken]
        print(*(f"{name}: {test}: {found[test]['error'].splitlines()[0]}\n" for test in failures), sep="", end="")
        print(f"{name}: {count - len(failures)} pass, of the {count} that pass on Polars")
        is_met &= count - len(failures) >= target * count
    return not is_met


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
