"""Byte counts to and from text."""

import re

from millpond.errors import ConfigError

MiB = 1 << 20
GiB = 1 << 30

_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?)\s*(?:([KMGTP])(I)?)?B?", re.IGNORECASE)


def size_or_none(value: object) -> int | None:
    """Read `512MiB`, `2GB`, `14.31Gi` or plain bytes: at least one, and no more than a kernel can count."""
    if not (found := _SIZE.fullmatch(str(value).strip())):
        return None
    number, unit, binary = found.groups()
    power = "KMGTP".index(unit.upper()) + 1 if unit else 0
    whole, _, decimals = number.partition(".")
    size: int = int(whole + decimals[:20]) * (1024 if binary else 1000) ** power // 10 ** len(decimals[:20])
    return size if 0 < size < 1 << 63 else None


def parse_size(value: int | str, what: str) -> int:
    """`what` names the setting in the error."""
    if size := size_or_none(value):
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
