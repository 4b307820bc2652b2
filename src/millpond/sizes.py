"""Byte counts to and from text."""

import re

from millpond.errors import ConfigError

KiB = 1 << 10
MiB = 1 << 20
GiB = 1 << 30

_SIZE = re.compile(r"(\d+(?:\.\d+)?)\s*(?:([KMGTP])(I)?)?B?", re.IGNORECASE)


def parse_size(value: int | str, what: str) -> int:
    """Read `512MiB`, `2GB`, `14.31Gi` or plain bytes; `what` names the setting in the error."""
    found = _SIZE.fullmatch(str(value).strip())
    if found:
        number, unit, binary = found.groups()
        power = "KMGTP".index(unit.upper()) + 1 if unit else 0
        if size := int(float(number) * (1024 if binary else 1000) ** power):
            return size
    raise ConfigError(f"{what}: {value!r} is not a positive size such as 512MiB, 2GB or a number of bytes")


def format_size(size: float) -> str:
    """Three significant digits in binary units."""
    for unit in ("B", "KiB", "MiB", "GiB", "TiB"):
        if size < 1024 or unit == "TiB":
            break
        size /= 1024
    return f"{size:.0f} {unit}" if size >= 100 else f"{size:.3g} {unit}"


def equal_shares(total: int, count: int) -> list[range]:
    """Exactly `count` runs of the numbers below `total`, of which some may be empty."""
    return [range(total * n // count, total * (n + 1) // count) for n in range(count)]
