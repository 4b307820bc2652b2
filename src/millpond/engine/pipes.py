"""Pipes as inputs. Planning and retries read a file again, so each is read once, into a copy."""

import os
import shutil
import stat
import threading

from millpond.errors import QueryError
from millpond.storage.scratch import Scratch


class Pipes:
    def __init__(self, scratch: Scratch) -> None:
        self._scratch, self._lock = scratch, threading.Lock()
        self._copies: dict[tuple[int, int], str] = {}

    def readable(self, path: str) -> str:
        """The path itself, unless it is a pipe's."""
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return path
        if not stat.S_ISFIFO(status.st_mode):
            return path
        with self._lock:
            if (key := (status.st_dev, status.st_ino)) not in self._copies:
                copy = self._scratch.new_folder("pipe") / os.path.basename(path)
                try:
                    with open(path, "rb") as pipe, copy.open("wb") as file:
                        shutil.copyfileobj(pipe, file)
                except OSError as error:
                    raise QueryError(f"cannot copy {path}: {error.strerror}") from None
                self._copies[key] = str(copy)
            return self._copies[key]
