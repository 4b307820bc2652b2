"""The ids of a table's deleted rows, gathered in one Parquet file however the format keeps them."""

import contextlib
import os
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from millpond.storage.tables.model import ROW_BITS, DataFile

if TYPE_CHECKING:
    import pyarrow as pa

NAME = "deleted.parquet"


def gathered(
    files: Sequence[DataFile], found: Iterable[tuple[int, "pa.Array"]], folder: str
) -> tuple[tuple[DataFile, ...], str | None]:
    """The files with their counts, and the name written under `folder`. `found` has files' numbers with positions."""
    counts, writer = Counter[int](), None
    with contextlib.ExitStack() as stack:
        for number, positions in found:
            import pyarrow as pa
            import pyarrow.compute as pc
            import pyarrow.parquet as pq

            rows = pa.table({"id": pc.add(positions.cast(pa.int64()), number << ROW_BITS)})
            writer = writer or stack.enter_context(pq.ParquetWriter(os.path.join(folder, NAME), rows.schema))
            writer.write_table(rows, row_group_size=1 << 17)
            counts[number] += len(positions)
    counted = (file._replace(deleted=counts[number]) if number in counts else file for number, file in enumerate(files))
    return tuple(counted), NAME if writer else None
