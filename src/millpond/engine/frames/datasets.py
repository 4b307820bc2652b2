"""pyarrow's datasets as tables. Their fragments are pickled into a scratch file, and no rows are read until a run."""

import pickle
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.dataset as ds
from pyarrow import fs

from millpond.engine.frames.imported import imported
from millpond.engine.frames.resolver import Resolver, Rows, Table
from millpond.engine.session.engine import Engine
from millpond.errors import QueryError
from millpond.plan.columns import UNKNOWN_LENGTH, fixed_width
from millpond.plan.expressions import fresh
from millpond.plan.operators import Scan
from millpond.plan.sources.dataset import ArrowDataset, DatasetFragment
from millpond.records import dataclass
from millpond.storage.formats.datasets import DatasetHead
from millpond.storage.paths.stamps import stamp


@dataclass(frozen=True, eq=False, kw_only=True)
class ScannedDataset(Table):
    names: tuple[str, ...]
    source: ArrowDataset

    def recipe(self) -> object:
        return self.source.path

    def resolve(self, resolver: Resolver) -> Rows:
        fields = {fresh(): field for field in self.source.schema}
        return Rows(self.names, tuple(fields), tuple(self.source.schema.values()), (Scan(self.source, fields),))


def scanned_dataset(engine: Engine, head: DatasetHead, files: Sequence[ds.FileFragment]) -> ScannedDataset:
    empty = imported(engine, head.schema, [[]]).source
    widths = [fixed_width(data_type) for data_type in empty.schema.values()]
    fixed, varying = sum(width or 0 for width in widths), widths.count(None)
    try:
        sizes = _sizes(files)
        stored, decoded = _row_bytes(files, sizes) or (fixed + varying * UNKNOWN_LENGTH,) * 2
        pickles = [pickle.dumps(each) for each in (head, *files)]
    except (pickle.PicklingError, TypeError, AttributeError) as error:
        raise QueryError(f"the dataset cannot be sent to an executor: {error}; from_arrow copies it") from None
    except (pa.ArrowInvalid, OSError) as error:
        raise QueryError(f"cannot read the dataset: {error}") from None
    fragments, start = [], len(pickles[0])
    for file, size, pickled in zip(files, sizes, pickles[1:], strict=True):
        local = stamp(file.path) if isinstance(file.filesystem, fs.LocalFileSystem) else None
        place, start = range(start, start + len(pickled)), start + len(pickled)
        fragments.append(DatasetFragment(place, size / stored, isinstance(file, ds.ParquetFileFragment), local))
    folder = engine.runtime.scratch.new_folder("dataset")
    (folder / "fragments").write_bytes(b"".join(pickles))
    length = max(UNKNOWN_LENGTH, (decoded - fixed) / max(1, varying))
    source = ArrowDataset(str(folder / "fragments"), empty.schema, fragments, length)
    table = ScannedDataset(names=tuple(name for name, _ in empty.columns), source=source)
    engine.runtime.scratch.tie(folder, table)
    return table


def _sizes(files: Sequence[ds.FileFragment]) -> list[int]:
    """Elsewhere than on a local disk, where each would cost a request, all are taken to be like the first."""
    sizes: list[int] = []
    for file in files:
        is_asked = not sizes or isinstance(file.filesystem, fs.LocalFileSystem)
        sizes.append((file.filesystem.get_file_info(file.path).size or 1) if is_asked else sizes[0])
    return sizes


def _row_bytes(files: Sequence[ds.FileFragment], sizes: Sequence[int]) -> tuple[float, float] | None:
    """Those of a row in the largest file, as it is stored and when it is decoded, if its footer tells."""
    file, size = max(zip(files, sizes, strict=True), key=lambda pair: pair[1], default=(None, 0))
    if not isinstance(file, ds.ParquetFileFragment) or not (rows := file.metadata.num_rows):
        return None
    return size / rows, sum(group.total_byte_size for group in file.row_groups) / rows
