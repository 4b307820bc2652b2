"""The kinds of value that settings take. Each reader takes a value or its text, and also what it returned itself."""

import contextlib
import math
import os
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from millpond.records import dataclass
from millpond.sizes import size_or_none

_TRUTHS = {"true": True, "yes": True, "on": True, "1": True, "false": False, "no": False, "off": False, "0": False}
# Sizes are divided by fractions, and must stay finite.
_LEAST_FRACTION = 1e-18
_URL = re.compile(r"[A-Za-z][\w+.-]*://")


@dataclass(frozen=True)
class ValueKind:
    name: str
    #: Completes "... is not".
    wanted: str
    #: Returns None for a value that will not do.
    read: Callable[[Any], Any]
    is_path: bool = False


def is_url(place: str) -> bool:
    return bool(_URL.match(place))


def absolute(place: str, folder: Path) -> str:
    return place if is_url(place) else str((folder / os.path.expanduser(place)).absolute())


def _whole(least: int, most: float = math.inf) -> Callable[[Any], int | None]:
    def read(value: Any) -> int | None:
        if isinstance(value, str) and re.fullmatch(r"\d{1,18}", value.strip(), re.ASCII):
            value = int(value)
        return value if isinstance(value, int) and not isinstance(value, bool) and least <= value <= most else None

    return read


def _positive(value: Any) -> float | None:
    with contextlib.suppress(TypeError, ValueError, OverflowError):
        if not isinstance(value, bool) and 0 < float(value) < math.inf:
            return float(value)
    return None


def _fraction(value: Any) -> float | None:
    number = _positive(value)
    return number if number and _LEAST_FRACTION <= number <= 1 else None


def _cpus(value: Any) -> float | None:
    if isinstance(value, str) and value.strip().endswith("m"):
        thousandths = _whole(1)(value.strip()[:-1])
        return thousandths and thousandths / 1000
    return _positive(value)


def _switch(value: Any) -> bool | None:
    return _TRUTHS.get(str(value).strip().lower())


def _mode(value: Any) -> str | None:
    return "auto" if str(value).strip().lower() == "auto" else {True: "on", False: "off", None: None}[_switch(value)]


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and "\0" not in value else None


def _name(value: Any) -> str | None:
    return value if isinstance(value, str) and re.fullmatch(r"\w[\w.-]{0,252}", value, re.ASCII) else None


def _place(value: Any) -> str | None:
    return _text(os.fspath(value) if isinstance(value, os.PathLike) else value)


def _folder(value: Any) -> str | None:
    place = _place(value)
    return None if place is None or is_url(place) else place


def _devices(value: Any) -> tuple[str, ...] | None:
    if (count := _whole(0, 1024)(value)) is not None:
        return tuple(map(str, range(count)))
    if isinstance(value, str):  # a lone number is a count, so one device is written with a comma
        value = [name.strip() for name in value.split(",") if name.strip()] if "," in value else None
    if isinstance(value, Sequence) and all(isinstance(name, int | str) for name in value):
        return tuple(dict.fromkeys(map(str, value)))
    return None


SIZE = ValueKind("size", "a positive size such as 512MiB, 2GB, 14.31Gi or a number of bytes", size_or_none)
COUNT = ValueKind("count", "a whole number of at least 1", _whole(1))
COUNT_OR_ZERO = ValueKind("count", "a whole number of at least 0", _whole(0))
PORT = ValueKind("port", "a port from 0 to 65535", _whole(0, 65535))
FRACTION = ValueKind("fraction", "a fraction above 0 and at most 1, such as 0.8", _fraction)
SECONDS = ValueKind("seconds", "a positive number of seconds", _positive)
CPUS = ValueKind("CPUs", "a positive number of CPUs such as 4, 1.5 or 3770m", _cpus)
SWITCH = ValueKind("true or false", "a truth value: true or false", _switch)
MODE = ValueKind("`auto`, `on` or `off`", "a choice of auto, on and off", _mode)
TEXT = ValueKind("text", "a piece of text", _text)
NAME = ValueKind("name", "a name of letters, digits, dots, dashes and underscores", _name)
FOLDER = ValueKind("folder", "a local folder", _folder, is_path=True)
PLACE = ValueKind("folder or URL", "a folder or a URL", _place, is_path=True)
DEVICES = ValueKind("count or list", "a count or a list of devices", _devices)
