"""The names of tables in Iceberg's catalogs, which pyiceberg's own configuration describes."""

import os
from importlib.util import find_spec

from millpond.storage.tables.model import TableAddress


def address_of(name: str) -> TableAddress | None:
    """For `catalog.namespace.table`, or `namespace.table` in the default catalog. A file of that name comes first."""
    if "/" in name or "." not in name or os.path.exists(name) or find_spec("pyiceberg") is None:
        return None
    from pyiceberg.utils.config import Config

    config, (first, _, rest) = Config(), name.partition(".")
    for catalog, table in ((first.lower(), rest), (config.get_default_catalog_name(), name)):
        if "." in table and (properties := config.get_catalog_config(catalog)):
            return TableAddress("iceberg", table, catalog, properties)
    return None
