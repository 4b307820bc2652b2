"""The footers of newly written files, from which their statistics are taken."""

import pyarrow.parquet as pq

from millpond.storage.stores.fetching import open_input


def footer_of(path: str) -> pq.FileMetaData:
    with open_input(path) as file:
        return pq.read_metadata(file)
