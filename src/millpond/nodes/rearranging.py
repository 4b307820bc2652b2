"""Making data sets from others, as a plan does between its nodes. None of this reads rows, or changes a given set."""

import os
from collections.abc import Callable, Iterable, Sequence

from millpond.nodes.datasets import ArrowTableDataSet, DataSet, ParquetDataSet


def with_files(dataset: DataSet, files: Sequence[str]) -> DataSet:
    """Other files, which are read in the same way."""
    return dataset._of(files)


def listed(dataset: DataSet) -> DataSet:
    """With the files that it has now, whatever comes into its folders later."""
    return dataset._of(dataset.resolved_paths)


def moved(dataset: DataSet, new_path: Callable[[str], str]) -> DataSet:
    """Its folders and globs are expanded in their new place."""
    other = dataset._of([new_path(path) for path in dataset.paths])
    other._files = None if dataset._files is None else other._files
    return other


def written(files: Sequence[str], *, differ: bool = False, is_flat: bool = True) -> DataSet:
    """Files that a node has written, whose schemas may `differ`, and which lie in Hive folders unless `is_flat`."""
    dataset = ParquetDataSet([], union_by_name=differ)._of(files)
    dataset._is_written, dataset._is_flat = True, is_flat
    return dataset


def readable(dataset: DataSet) -> DataSet:
    """A script may write files of any kind, of which SQL reads the Parquet ones."""
    if isinstance(dataset, ParquetDataSet) and dataset._is_written:
        return dataset._of(dataset._readable_files())
    return dataset if type(dataset) is not DataSet else DataSet([])


def widened(dataset: DataSet, *, union_by_name: bool, generated_columns: Sequence[str] = ()) -> DataSet:
    """A set of Parquet files with these options beside its own. Any other stays as it is."""
    if not isinstance(dataset, ParquetDataSet):
        return dataset
    other = dataset._of(dataset.resolved_paths)
    other.union_by_name = dataset.union_by_name or union_by_name
    if added := [name for name in generated_columns if name not in dataset.generated_columns]:
        other.generated_columns = [*dataset.generated_columns, *added]
    return other


def merged(datasets: Sequence[DataSet]) -> DataSet | None:
    """One set with the files of all, if they are read alike."""
    first = next((dataset for dataset in datasets if dataset.paths), datasets[0])
    if len(datasets) == 1:
        return first
    is_ranged = any(isinstance(dataset, ParquetDataSet) and dataset._ranges for dataset in datasets)
    is_alike = all(_reading(dataset) == _reading(first) for dataset in datasets if dataset.paths)
    if is_ranged or not is_alike or any(isinstance(dataset, ArrowTableDataSet) for dataset in datasets):
        return None
    return first._of([file for dataset in datasets for file in dataset.resolved_paths])


def without_rows(datasets: Iterable[DataSet]) -> DataSet:
    """A set with the columns of these, for a partition that has no file."""
    model = next((s for s in datasets if isinstance(s, ParquetDataSet) and s._readable_files()), None)
    if model is None:
        return DataSet([])
    empty = model._of(model._readable_files()[:1])
    empty._ranges = [range(0)]
    return empty


def dealt(dataset: DataSet, count: int, *, by_rows: bool, random_shuffle: bool) -> Sequence[DataSet]:
    """Equal shares of its files; or of its rows, if asked or if files are too few. Empty if that takes reading them."""
    files = dataset.resolved_paths
    by_rows = by_rows or len(files) < count
    if isinstance(dataset, ParquetDataSet) and files and by_rows:
        if dataset._readable_files() == files:
            return dataset.partition_by_rows(count, random_shuffle)
    elif isinstance(dataset, ArrowTableDataSet) or (files and by_rows and type(dataset) is not DataSet):
        return []
    return dataset.partition_by_files(count, random_shuffle)


def is_whole_files(dataset: DataSet) -> bool:
    """Whether copies of its files, put anywhere, have exactly its rows and columns."""
    if dataset.columns or isinstance(dataset, ArrowTableDataSet):
        return False
    if isinstance(dataset, ParquetDataSet) and (dataset._ranges or dataset.generated_columns):
        return False
    ignores_folders = type(dataset) is DataSet or (isinstance(dataset, ParquetDataSet) and dataset._is_flat)
    return ignores_folders or not any("=" in os.path.dirname(path) for path in dataset.paths)


def _reading(dataset: DataSet) -> object:
    """Equal for sets whose files can be read in one scan."""
    options = {name: value for name, value in vars(dataset).items() if name not in ("paths", "_files", "recursive")}
    return type(dataset), options
