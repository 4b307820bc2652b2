"""What was given in the file, in variables and in arguments, each over the one before."""

import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from millpond.config import values
from millpond.config.settings import BY_NAME, PREFIX, SETTINGS, SettingSpec
from millpond.errors import ConfigError
from millpond.records import dataclass

log = logging.getLogger("millpond")

FILE_VERSION = 1
FILE_VARIABLE = f"{PREFIX}CONFIG"
ARGUMENT = "given"
#: As an argument, puts a setting's default back.
DEFAULT = object()
# Empty text puts their default back. As a path it would mean the working folder, or that of the file.
_MAY_BE_EMPTY = {"address", "shuffle_path", "scratch", "job_root"}
_LARGEST_FILE = 1 << 20
# Kubernetes gives every pod such variables for each service, and a service may well be called millpond.
_SERVICE_LINK = re.compile(r"\w+_(SERVICE_HOST|SERVICE_PORT(_\w+)?|PORT_\d+_\w+)=|\w+_PORT=(tcp|udp|sctp)://")
_SAME_RUNG = {"kill_fraction", "kill_threshold"}
# How like a setting's variable another must be to count as mistyped.
_NEAR = 0.75


@dataclass(frozen=True)
class Given:
    #: None where the default has been put back.
    value: Any
    source: str


Layer = dict[str, Given]


def file_in_force(config: object) -> Path | None:
    named = os.environ.get(FILE_VARIABLE, "") if config is None else values.FOLDER.read(config)
    if named is None:
        raise ConfigError(f"config: {config!r} is not a path of a TOML file")
    return Path(values.absolute(named, Path())) if named else None


def merged(file: Path | None, arguments: Mapping[str, Any]) -> Layer:
    result: Layer = {}
    for layer in (_file(file) if file else {}, _variables(), _arguments(arguments)):
        if len(rung := [name for name in _SAME_RUNG if name in layer and layer[name].value is not None]) > 1:
            raise ConfigError(f"give kill_fraction or kill_threshold, not both ({layer[rung[0]].source})")
        result = {name: given for name, given in result.items() if not (rung and name in _SAME_RUNG)} | layer
    return {name: given for name, given in result.items() if given.value is not None}


def _checked(setting: SettingSpec, value: Any, label: str, folder: Path = Path()) -> Any:
    if value is DEFAULT or (setting.name in _MAY_BE_EMPTY and value == ""):
        return None
    if (read := setting.kind.read(value)) is None:
        raise ConfigError(f"{label}: {value!r} is not {setting.kind.wanted}")
    return values.absolute(read, folder) if setting.kind.is_path else read


def _file(path: Path) -> Layer:
    document = _document(path)
    version = document.pop("version", FILE_VERSION)
    if type(version) is int and version > FILE_VERSION:
        raise ConfigError(f"{path} has version {version}, and this Millpond reads up to {FILE_VERSION}: upgrade it")
    if type(version) is not int or version < 1:
        raise ConfigError(f"{path}: version: {version!r} is not a version of this file; leave it out, or write 1")
    by_key, layer = {setting.key: setting for setting in SETTINGS}, {}
    for key, value in _entries(document):
        if key not in by_key:
            raise ConfigError(f"{path}: there is no setting {key!r}; the nearest is {_nearest_key(key)}")
        layer[by_key[key].name] = Given(_checked(by_key[key], value, f"{path}: {key}", path.parent), f"file {path}")
    return layer


def _document(path: Path) -> dict[str, Any]:
    import tomllib

    try:
        with path.open("rb") as file:
            text = file.read(_LARGEST_FILE + 1)
        if len(text) > _LARGEST_FILE:
            raise ConfigError(f"{path} is too large to be a configuration file")
        return tomllib.loads(text.decode("utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"the configuration file {path} cannot be read: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not valid TOML: {error}") from None


def _entries(document: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    keys = {setting.key for setting in SETTINGS}
    tables = {key.rpartition(".")[0] for key in keys}
    for name, value in document.items():
        if isinstance(value, dict) and name not in keys and (value or name in tables):
            yield from ((f"{name}.{inner}", each) for inner, each in value.items())
        else:
            yield name, value


def _nearest_key(key: str) -> str:
    """The right name in the wrong table counts as near, so the last parts are compared too."""
    keys, last = ["version", *(setting.key for setting in SETTINGS)], key.rpartition(".")[2]
    best = max(keys, key=lambda k: _likeness(key, k) + 2 * _likeness(last, k.rpartition(".")[2]))
    best = next((k for k in keys if k.replace(".", "_") == key.replace(".", "_")), best)
    table, _, name = best.rpartition(".")
    if table:
        return f"{best!r} ({name} under [{table}])"
    return f"{best!r} (above the first table)" if "." in key else repr(best)


def _variables() -> Layer:
    by_variable = {setting.variable: setting for setting in SETTINGS}
    layer: Layer = {}
    for variable, text in os.environ.items():
        if not variable.startswith(PREFIX) or variable == FILE_VARIABLE or _SERVICE_LINK.match(f"{variable}={text}"):
            continue
        if setting := by_variable.get(variable):
            layer |= {setting.name: Given(_checked(setting, text, variable), f"variable {variable}")} if text else {}
            continue
        # Without the table too, since MILLPOND_KILL_FRACTION is an easy slip.
        names = {s.variable.removeprefix(PREFIX): s.variable for s in SETTINGS} | {"CONFIG": FILE_VARIABLE}
        names |= {s.name.upper(): s.variable for s in SETTINGS} | {"MEMORY": BY_NAME["memory_limit"].variable}
        nearest = _nearest(variable.removeprefix(PREFIX), names)
        problem = f"there is no setting {variable}; the nearest is {names[nearest]}"
        if _likeness(variable.removeprefix(PREFIX), nearest) >= _NEAR:
            raise ConfigError(problem)
        log.warning("%s", problem)  # it may be the user's own
    return layer


def _arguments(arguments: Mapping[str, Any]) -> Layer:
    for name in arguments.keys() - BY_NAME.keys():
        raise ConfigError(f"there is no setting {name!r}; the nearest is {_nearest(name, BY_NAME)!r}")
    return {
        name: Given(_checked(BY_NAME[name], value, name), ARGUMENT)
        for name, value in arguments.items()
        if value is not None
    }


def _nearest(word: str, among: Iterable[str]) -> str:
    return max(among, key=lambda other: _likeness(word, other))


def _likeness(one: str, other: str) -> float:
    import difflib

    return difflib.SequenceMatcher(None, one.lower(), other.lower()).ratio()
