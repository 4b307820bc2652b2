"""Libraries that only some calls need."""

from importlib.util import find_spec

from millpond.errors import ConfigError


def require(library: str, user: str) -> None:
    if find_spec(library) is None:
        raise ConfigError(f"{user} needs {library}, which is not installed: pip install {library}")
