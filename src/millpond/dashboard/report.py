"""Saving the page with a history in it."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

from millpond.dashboard.history import History
from millpond.dashboard.page import page
from millpond.dashboard.snapshot import snapshot
from millpond.errors import ConfigError


class Report:
    """Made before the work, since a path that cannot be written should not cost a whole run."""

    def __init__(self, filename: str | os.PathLike[str]) -> None:
        self._name = os.fspath(filename)
        self._path = Path(os.path.expanduser(filename)).absolute()  # pathlib's refuses a name such as `~notes`
        with self._writing():
            if self._path.is_dir() or self._name.endswith(os.sep):
                raise ConfigError(f"cannot write the report {self._name}: it is a folder")
            self._is_device = self._path.exists() and not self._path.is_file()
            if not self._is_device:
                with self._draft() as draft:
                    draft.touch()

    def write(self, history: History) -> None:
        saved = page(is_live=False)
        html = saved.before + snapshot(history, is_final=True).encode() + saved.after
        with self._writing():
            if self._is_device:
                self._path.write_bytes(html)
                return
            with self._draft() as draft:
                draft.write_bytes(html)
                draft.replace(self._path.resolve())

    @contextlib.contextmanager
    def _draft(self) -> Iterator[Path]:
        draft = self._path.resolve().with_name(f".millpond-{uuid.uuid4().hex}")
        try:
            yield draft
        finally:
            draft.unlink(missing_ok=True)

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise ConfigError(f"cannot write the report {self._name}: {error.strerror}") from None
