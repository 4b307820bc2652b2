"""Delta and Iceberg tables as their own libraries see them."""

import os
import subprocess
import sys

import pyarrow as pa
from deltalake import DeltaTable
from pyiceberg.catalog import load_catalog
from pyiceberg.table import StaticTable

import oracle


def as_duckdb_gives(table, query="FROM rows"):
    with oracle.connect() as connection:
        connection.register("rows", table)
        return connection.sql(query).to_arrow_table()


def assert_same(got, want):
    assert (problem := oracle.difference(as_duckdb_gives(got), as_duckdb_gives(want))) is None, problem


def command(*arguments):
    return [sys.executable, "-m", "millpond", "sql", "-q", "--scratch", "scratch", "--memory", "512MiB", *arguments]


def run(*arguments):
    done = subprocess.run(command(*arguments), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


class Delta:
    def __init__(self, name, options=None):
        self.name, self.options = name, options

    @classmethod
    def on_store(cls, url, endpoint):
        return cls(url, {"aws_allow_http": "true", "aws_region": "us-east-1"})

    @property
    def table(self):
        return DeltaTable(self.name, storage_options=self.options)

    def write(self, frame, **options):
        frame.write_delta(self.name, **options)

    def read(self, session):
        return session.read_delta(self.name)

    def rows(self):
        return pa.RecordBatchReader.from_stream(self.table.scan()).read_all()

    def in_polars(self):
        import polars as pl

        return pl.scan_delta(self.name)

    def files(self):
        return set(self.table.file_uris())

    def commits(self):
        return self.table.version() + 1

    def on_disk(self):
        return {os.path.join(at, name) for at, _, names in os.walk(self.name) for name in names}


class IcebergFolder(Delta):
    @classmethod
    def on_store(cls, url, endpoint):
        return cls(
            url, {"py-io-impl": "pyiceberg.io.fsspec.FsspecFileIO", "s3.endpoint": endpoint, "s3.region": "us-east-1"}
        )

    @property
    def table(self):
        return StaticTable.from_metadata(self.name, self.options or {})

    def write(self, frame, **options):
        frame.write_iceberg(self.name, **options)

    def read(self, session):
        return session.read_iceberg(self.name)

    def rows(self):
        return self.table.scan().to_arrow()

    def in_polars(self):
        import polars as pl

        return pl.scan_iceberg(self.table)

    def files(self):
        return {task.file.file_path for task in self.table.scan().plan_files()}

    def commits(self):
        return len(self.table.snapshots())


class IcebergInCatalog(IcebergFolder):
    def __init__(self, folder, monkeypatch):
        super().__init__("pond.shop.events")
        properties = {"uri": f"sqlite:///{folder}/catalog.db", "warehouse": f"file://{folder}/warehouse"}
        for name, value in properties.items():
            monkeypatch.setenv(f"PYICEBERG_CATALOG__POND__{name.upper()}", value)
        self.catalog = load_catalog("pond", **properties)
        self.catalog.create_namespace("shop")

    @property
    def table(self):
        return self.catalog.load_table("shop.events")
