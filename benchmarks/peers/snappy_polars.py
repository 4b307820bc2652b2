"""Run a Polars script with Snappy as its Parquet compression, which is what the other engines write."""

import functools
import importlib.abc
import importlib.machinery
import runpy
import sys


class AfterImport(importlib.abc.MetaPathFinder):
    """Polars reads its settings on import, so it must not load before the script has set them."""

    def find_spec(self, name, path, target=None):
        if name != "polars":
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        load = spec.loader.exec_module

        def with_snappy(polars):
            load(polars)
            polars.LazyFrame.sink_parquet = functools.partialmethod(polars.LazyFrame.sink_parquet, compression="snappy")

        spec.loader.exec_module = with_snappy
        return spec


sys.meta_path.insert(0, AfterImport())
del sys.argv[0]
runpy.run_path(sys.argv[0], run_name="__main__")
