"""Finding which Parquet files have the same schema, by comparing its bytes. That is far cheaper than binding each."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor

from millpond.sizes import MiB
from millpond.storage.parquet.format import FileMetaData, read_footer
from millpond.storage.stores.fetching import open_input
from millpond.storage.stores.remote import is_url
from millpond.threads import small_stacks

_REQUESTS_AT_ONCE = 16
# The usual stacks would use up a small task's ceiling.
_STACK_BYTES = MiB // 2


def by_schema(paths: Sequence[str]) -> list[list[int]]:
    """The files' positions, grouped and in order. One with a damaged footer is left out, since reading it says why."""
    groups: dict[bytes, list[int]] = {}
    for number, schema in enumerate(_Schemas().of_all(paths)):
        if schema:
            groups.setdefault(schema, []).append(number)
    return list(groups.values())


class _Schemas:
    def __init__(self) -> None:
        self._last = b""

    def of_all(self, paths: Sequence[str]) -> Iterator[bytes | None]:
        if len(paths) == 1 or not any(map(is_url, paths)):
            yield from map(self._of, paths)
            return
        with small_stacks(_STACK_BYTES), ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
            for start in range(0, len(paths), step := 64 * _REQUESTS_AT_ONCE):
                yield from pool.map(self._of, paths[start : start + step])

    def _of(self, path: str) -> bytes | None:
        """The start of the footer, up to the end of the schema."""
        try:
            with open_input(path) as file:
                footer = read_footer(file, file.seek(0, os.SEEK_END))
            if not (last := self._last) or footer.data[: len(last)] != last:
                last = self._last = footer.up_to(FileMetaData.SCHEMA)
        except (ValueError, LookupError, RecursionError):
            return None
        return last
