"""How to read part of a set of text files just as DuckDB reads the whole. Left alone, it would sniff each part anew."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping, Sequence

from millpond.plan.sources.files import FileSet
from millpond.records import dataclass
from millpond.sqltext import identifier
from millpond.tasks import FileStamp
from millpond.tasks.questions import RecordStarts

#: Options about the set of files rather than what is in each.
SET_OPTIONS = {"filename", "union_by_name", "hive_partitioning", "hive_types", "hive_types_autocast"}


@dataclass(frozen=True)
class Reading:
    """A call of a reader, and SQL over it, as `source`, for each field that it has."""

    table: str
    values: Mapping[str, str]
    #: What a row must meet to be kept.
    conditions: Sequence[str] = ()


class TextFormat(ABC):
    def __init__(self, files: FileSet) -> None:
        self.set = files

    @property
    def guarded(self) -> frozenset[str]:
        """The fields that are read more strictly than DuckDB would, even when the scan is whole."""
        return frozenset()

    def is_strict(self, fields: Collection[str]) -> bool:
        """Whether DuckDB, left alone, might misread any of these."""
        return not self.guarded.isdisjoint(fields)

    @property
    @abstractmethod
    def can_slice(self) -> bool:
        """Whether some of the files can be read without the others."""

    @abstractmethod
    def marks(self, file: FileStamp) -> RecordStarts | None:
        """What tells where its records start, with no offsets yet; None if the file cannot be cut."""

    @abstractmethod
    def read_files(self, files: Sequence[FileStamp], fields: Collection[str]) -> Reading: ...

    @abstractmethod
    def read_range(self, file: FileStamp, copy: str, fields: Collection[str], *, is_start: bool) -> Reading:
        """`copy` is SQL for the path of a copy of some of the file's records."""

    def _by_name(self, fields: Collection[str]) -> dict[str, str]:
        """Later files may order their columns otherwise."""
        return {field: f"source.{identifier(self.set.names.get(field, field))}" for field in fields}
