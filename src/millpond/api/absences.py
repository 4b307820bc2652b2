"""Errors for a method that is not there, or is called wrongly, in the names that the user has written."""

import inspect
from collections.abc import Callable, Collection
from typing import Any, NoReturn, TypeVar

from millpond.api.arguments import names

_Class = TypeVar("_Class", bound=type)

_USE_POLARS = "write the query in Polars, and run it with mp.PolarsEngine or read it with scan_polars"
# Listed, since importing Polars to ask it would take a tenth of a small limit.
_OF_POLARS_FRAMES = """
cache clear clone collect collect_async collect_batches collect_schema corr deserialize drop_in_place drop_nans dtypes
equals estimated_size execute extend fill_nan first flags fold from_lazyframe_resolver gather gather_every get_column
get_column_index get_columns glimpse group_by_dynamic hash_rows height hstack insert_column inspect interpolate
is_duplicated is_empty is_sorted is_unique item iter_columns iter_rows iter_slices join_where last lazy map_columns
map_rows match_to_schema max max_horizontal mean mean_horizontal median merge_sorted min min_horizontal n_chunks
n_unique null_count partition_by pipe_with_schema plot product quantile rechunk remote remove replace_column reverse
rolling row rows rows_by_key select_seq serialize set_sorted shape shift show_graph shrink_to_fit sink_batches sink_csv
sink_delta sink_iceberg sink_ipc sink_ndjson sink_parquet sql std style sum sum_horizontal to_dict to_dicts to_dummies
to_init_repr to_jax to_numpy to_series to_struct to_torch transpose unstack update upsample var vstack width
with_columns_seq write_avro write_clipboard write_excel write_ipc write_ipc_stream write_ndjson
"""


def not_in_frame(name: str, columns: Collection[str], methods: Collection[str]) -> str:
    if name in _OF_POLARS_FRAMES.split() and not names.nearest(name, columns, 0.8):
        return f"a frame of Millpond's has no method or column {name!r}. To use Polars' own, {_USE_POLARS}"
    verb = names.nearest(name, methods, 0.8)
    return names.missing(name, columns) + (f". Or did you mean the method {verb}?" if verb else "")


def public(owner: type) -> list[str]:
    return [name for name in dir(owner) if not name.startswith("_")]


def shown_as(shown: str) -> Callable[[_Class], _Class]:
    """For a class whose objects users hold, without ever writing its name."""

    def missing(self: Any, name: str) -> NoReturn:
        guess = names.nearest(name, public(type(self)), 0.7)
        advice = f"did you mean {guess!r}?" if guess else f"if Polars has, {_USE_POLARS}"
        raise AttributeError(f"{shown} has no method {name!r}; {advice}")

    def rename(owner: _Class) -> _Class:
        for name, method in vars(owner).items():
            if inspect.isfunction(method):
                method.__qualname__ = shown if name == "__call__" else f"{shown}.{name}"
        owner.__name__ = shown
        if "__getattr__" not in vars(owner):
            owner.__getattr__ = missing  # type: ignore[attr-defined]
        return owner

    return rename
