"""A large JSON file that is one object around one array. Its elements, and the shell around them, can be read apart.

DuckDB would parse all of it at once, even to learn its types. So those are sniffed from the two parts, and then given.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal

from millpond.datatype import DataType
from millpond.errors import QueryError
from millpond.plan.columns import HANDLE, Column, fixed_width, of_type
from millpond.plan.sources.base import Inspector, QueryInputs, Source
from millpond.plan.sources.files import VIRTUAL, FileSet, reader_call
from millpond.plan.sources.simple import aliased
from millpond.records import dataclass
from millpond.sizes import MiB
from millpond.sqltext import literal, literal_struct
from millpond.storage.stores.remote import is_url
from millpond.tasks import FileStamp, JsonShellInput, TextInput
from millpond.tasks.questions import ArrayPlace, LargeArray, WrapperTypes

_LEAST_BYTES = 4 * MiB
# What DuckDB takes for each byte of an object: two buffers, the parsed tree, and the values.
_PARSED_BYTES = 12
_FORMATS = {"dateformat", "date_format", "timestampformat", "timestamp_format"}
_FOR_SNIFFING = {"field_appearance_threshold", "map_inference_threshold", *_FORMATS}
_UNCONCERNED = {"maximum_object_size", "sample_size", "format", "auto_detect"}
_SETTLED = {"format": "'unstructured'", "records": "'true'", "auto_detect": "false"}
ELEMENT = "column0"


def _large_array(files: Sequence[FileStamp], inspector: Inspector) -> ArrayPlace | None:
    if len(files) != 1 or files[0].size < _LEAST_BYTES or is_url(files[0].path):
        return None
    return next((place for (place,) in inspector.ask("", LargeArray(files[0].path), files=files)), None)


def wrapper_options(files: Sequence[FileStamp], given: Mapping[str, str], inspector: Inspector) -> dict[str, str]:
    """Those to add if the files are one such object; else none."""
    if given.keys() - _FOR_SNIFFING - _UNCONCERNED - {"columns"} or "array" in given.get("format", "").lower():
        return {}
    if (place := _large_array(files, inspector)) is None:
        return {}
    added = _SETTLED | {"maximum_object_size": str(files[0].size + 1)}
    if "columns" in given:
        return added
    options = tuple((name, value) for name, value in given.items() if name in _FOR_SNIFFING)
    try:
        found = inspector.ask("", WrapperTypes(files[0].path, place.span, options), files=files)
    except QueryError:  # reading the file says what is wrong with it
        return {}
    for shell, element in found:
        whole = _with_list(DataType.struct((name, DataType.parse(text)) for name, text in shell), place.keys, element)
        if whole is not None:
            return added | {"columns": literal_struct((field.name, field.type.name) for field in whole.fields)}
    return {}


def _with_list(around: DataType, keys: Sequence[str], element: str) -> DataType | None:
    """The type with a list of these elements at the end of the keys; None if DuckDB gave those other names."""
    if not keys:
        return DataType.list_of(DataType.parse(element))
    inner = next((_with_list(f.type, keys[1:], element) for f in around.fields if f.name == keys[0]), None)
    if inner is None or around.kind != "STRUCT":
        return None
    return DataType.struct((f.name, inner if f.name == keys[0] else f.type) for f in around.fields)


@dataclass(frozen=True, eq=False)
class WrappedJson(Source):
    set: FileSet
    place: ArrayPlace
    #: The field that is the array, or has it inside.
    holder: str
    element: DataType
    #: The shell is the whole with an empty array. The elements are a row each, with the one field `ELEMENT`.
    part: Literal["whole", "shell", "elements"] = "whole"
    is_cheap = False
    virtual_fields = tuple(VIRTUAL)

    @staticmethod
    def of(files: FileSet) -> "WrappedJson | None":
        names = files.options.keys()
        if "json" not in files.function or not names >= {"columns", *_SETTLED} or files.path_fields:
            return None
        if names - {"columns", *_SETTLED} - _FOR_SNIFFING - _UNCONCERNED or "true" not in files.options["records"]:
            return None
        if (place := _large_array(files.files, files.inspector)) is None:
            return None
        holder = next((field for field, name in files.names.items() if name == place.keys[0]), None)
        inner = holder and files.types[holder]
        for key in place.keys[1:]:
            fields = inner.fields if inner and inner.kind == "STRUCT" else ()
            inner = next((field.type for field in fields if field.name == key), None)
        if not holder or not inner or inner.kind != "LIST":
            return None
        return WrappedJson(files, place, holder, inner.children[0])

    @property
    def label(self) -> str:
        return self.set.label + {"whole": "", "shell": ", around its array", "elements": ", its array"}[self.part]

    @property
    def stamps(self) -> Sequence[FileStamp]:
        return self.set.files

    @property
    def _count(self) -> float:
        return len(self.place.span) / self.place.element_bytes

    @property
    def rows(self) -> float:
        return self._count if self.part == "elements" else 1

    @property
    def schema(self) -> Mapping[str, DataType]:
        return {ELEMENT: self.element} if self.part == "elements" else self.set.types

    def statistics(self, field: str) -> Column:
        width = fixed_width(self.element) or HANDLE + self.place.element_bytes
        if self.part == "elements":
            return Column(width, type=self.element)
        known = of_type(self.schema[field])
        is_large = self.part == "whole" and field == self.holder
        return replace(known, width=width * self._count, elements=self._count) if is_large else known

    def buffer_bytes(self, fields: Sequence[str]) -> float:
        if self.part == "whole":
            return _PARSED_BYTES * self.set.size
        return 32 * MiB + super().buffer_bytes(fields)

    def select(self, fields: Mapping[str, str], inputs: QueryInputs) -> str:
        files, span = self.set, self.place.span
        inputs.stamps.update(files.files)
        if self.part == "whole":
            return aliased(files.call, len(files.schema), fields)
        options = {name: value for name, value in files.options.items() if name in _FORMATS}
        options |= {"auto_detect": "false", "hive_partitioning": "false"}
        if self.part == "shell":
            copy = inputs.add(JsonShellInput(files.files[0].path, span))
            options |= _SETTLED | {"columns": files.options["columns"]}
        else:
            copy = inputs.add(TextInput(files.files[0].path, span.start, span.stop))
            columns = literal_struct([("element", self.element.name)])
            options |= {"format": "'array'", "records": "'false'", "columns": columns}
        table = reader_call("read_json", f"getvariable({literal(copy)})", options)
        return aliased(table, len(files.schema) if self.part == "shell" else 1, fields)
