"""The shards that a worker keeps: in memory while there is room, else on disk.

A shard in memory is an anonymous file that this process holds open, with a symbolic link at its path. Moving it to
disk replaces the link in one step, so readers need only the path.
"""

import contextlib
import os
import shutil

# Each shard in memory costs a file descriptor, and the usual limit is 1,024.
_MOST_IN_MEMORY = 256


class Store:
    def __init__(self) -> None:
        self._memory: dict[str, tuple[int, int]] = {}  # path: descriptor and size, least recently used first
        self._disk: dict[str, int] = {}
        self.memory_bytes = 0
        self.disk_bytes = 0
        self.spilled_bytes = 0

    def new_memory_file(self) -> int | None:
        if len(self._memory) >= _MOST_IN_MEMORY or not hasattr(os, "memfd_create"):
            return None
        return os.memfd_create("millpond-shard")

    def accept(self, path: str, descriptor: int | None) -> None:
        """Keep what a task wrote: to `path` if that exists, else to the memory file."""
        if descriptor is not None and not os.path.exists(path):
            os.symlink(shared_path(descriptor), path)
            self._memory[path] = descriptor, os.fstat(descriptor).st_size
            self.memory_bytes += self._memory[path][1]
        else:
            if descriptor is not None:
                os.close(descriptor)
            self._on_disk(path, os.path.getsize(path))

    def listing(self) -> tuple[tuple[str, int, bool], ...]:
        held = [(os.path.basename(path), size, True) for path, (_, size) in self._memory.items()]
        return (*held, *((os.path.basename(path), size, False) for path, size in self._disk.items()))

    def touch(self, path: str) -> None:
        if path in self._memory:
            self._memory[path] = self._memory.pop(path)

    def drop(self, path: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            os.unlink(path)
        self.disk_bytes -= self._disk.pop(path, 0)
        if path in self._memory:
            self._free(path)

    def spill(self, down_to: float) -> None:
        """Move the least recently used shards to disk. One that cannot be written is lost, and so recomputed."""
        while self._memory and self.memory_bytes > down_to:
            path, (descriptor, size) = next(iter(self._memory.items()))
            try:
                shutil.copyfile(shared_path(descriptor), f"{path}.moving")
                os.replace(f"{path}.moving", path)
            except OSError:
                self.drop(f"{path}.moving")
                self.drop(path)
            else:
                self._free(path)
                self._on_disk(path, size)

    def _free(self, path: str) -> None:
        descriptor, size = self._memory.pop(path)
        os.close(descriptor)
        self.memory_bytes -= size

    def _on_disk(self, path: str, size: int) -> None:
        self._disk[path] = size
        self.disk_bytes += size
        self.spilled_bytes += size


def shared_path(descriptor: int) -> str:
    """The name under which this user's other processes can open one of this process's files."""
    return f"/proc/{os.getpid()}/fd/{descriptor}"
