"""What the benchmarks share."""

import time
from collections.abc import Callable
from pathlib import Path


def views(tables: Path) -> str:
    paths = {path.stem: path / "*.parquet" if path.is_dir() else path for path in sorted(tables.iterdir())}
    return "".join(f"CREATE VIEW {name} AS FROM '{path}';" for name, path in paths.items())


def queries(folder: Path) -> dict[str, str]:
    return {path.stem: path.read_text() for path in sorted(folder.glob("*.sql"))}


def seconds(work: Callable[..., object], *arguments: object) -> float:
    start = time.perf_counter()
    work(*arguments)
    return time.perf_counter() - start


def verdict(name: str, value: float, target: float, unit: str = "") -> bool:
    print(f"{name}: {value:.2f}{unit}, target at most {target:g}{unit}: {'met' if value <= target else 'MISSED'}")
    return value <= target
