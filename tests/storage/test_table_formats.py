"""Delta, Iceberg and Hudi tables are neither read nor written as plain folders."""

import os
from pathlib import Path

import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from peer import rows

import millpond as mp
from commands import millpond
from millpond.storage.paths.listing import Lister
from millpond.tasks.questions import Find

#: A file of each format's log, and the folder of its partitions.
FORMATS = {
    "Delta": ("_delta_log/00000000000000000000.json", ""),
    "Iceberg": ("metadata/00001-8e0437dd-32a4-4e40-bf9d-4f3c28a967fe.metadata.json", "data/"),
    "Hudi": (".hoodie/hoodie.properties", ""),
}
ROW = "SELECT 1 AS i, 1 AS k"


def put(path):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table({"i": [1]}), path) if path.endswith(".parquet") else Path(path).write_text('{"a": 1}')


def tree():
    return sorted(map(str, Path().rglob("*")))


@pytest.fixture(params=FORMATS)
def table(request):
    log, data = FORMATS[request.param]
    for name in (log, f"{data}k=1/old.parquet", f"{data}k=1/new.parquet"):
        put(f"lake/t/{name}")
    return request.param, f"lake/t/{data}k=1"


def test_a_tables_folder_is_not_read(whole, table):
    name, partition = table
    os.symlink(partition, "linked")
    for path in ("lake/t", "lake/t/", "./lake", partition, os.path.dirname(partition), "./linked"):
        for source in (f"'{path}'", f"read_parquet('{path}')", f"read_parquet(['{path}'])"):
            is_opened = (
                source in ("'lake/t'", "'lake/t/'") and name != "Hudi"
            )  # as a table, whose log here is no real one
            with pytest.raises(
                mp.QueryError, match=f"the {name} table" if is_opened else f"{name} table.*glob or a list"
            ):
                whole.sql(f"FROM {source}").count()
    with pytest.raises(mp.QueryError, match=f"{name} table"):
        whole.read_parquet(partition, recursive=False)


def test_a_glob_or_a_list_reads_a_tables_files(whole, table):
    _, partition = table
    put("lake/beside.csv")
    for source in ("'lake/t/**/*.parquet'", f"read_parquet(['{partition}/old.parquet', '{partition}/new.parquet'])"):
        assert rows(whole.sql(f"SELECT sum(i) FROM {source}")) == [(2,)]
    assert whole.read_csv("lake", header=False, delim="|").count() == 1


def test_a_table_is_not_written(whole, table):
    name, partition = table
    before, frame = tree(), whole.sql(ROW)
    modes = [{"append": True}, {"overwrite": True}, {"overwrite_partitions": True, "partition_by": "k"}]
    writes = [(path, mode) for path in ("lake", "lake/t", partition) for mode in modes]
    for path, mode in [*writes, ("lake/t", {}), ("lake/t/new/folder", {}), (f"{partition}/one.parquet", {})]:
        with pytest.raises(mp.QueryError, match=f"cannot write.*{name} table"):
            frame.write_parquet(path, **mode)
    for tail in ("'lake/t/x.parquet'", "'lake/t' (PARTITION_BY k, APPEND)", "'lake' (PARTITION_BY k, OVERWRITE)"):
        with pytest.raises(mp.QueryError, match=f"cannot write.*{name} table"):
            whole.sql(f"COPY ({ROW}) TO {tail}")
    assert tree() == before
    frame.write_parquet("lake/beside")


def test_a_table_at_a_url(whole, table, tmp_path):
    name, partition = table
    memory, root = fsspec.filesystem("memory"), f"memory://{tmp_path}"
    memory.put("lake", f"{root}/lake", recursive=True)
    before = memory.find(root)
    for path in ("lake", "lake/t", partition):
        with pytest.raises(mp.QueryError, match=f"cannot read.*{name} table"):
            Lister(lambda _: []).find(Find((f"{root}/{path}",), "parquet"))
        with pytest.raises(mp.QueryError, match=f"cannot write.*{name} table"):
            whole.sql(ROW).write_parquet(f"{root}/{path}", overwrite=True)
    assert memory.find(root) == before


def test_a_subfolder_called_metadata_makes_no_table(whole):
    for name in ("a.parquet", "metadata/b.parquet", "metadata/notes.json", "metadata/report.pdf.metadata.json"):
        put(f"t/{name}")
    whole.sql("SELECT 1::BIGINT AS i").write_parquet("t", append=True)
    assert whole.read_parquet("t").count() == 3


def test_a_table_among_others_fails_only_the_query_that_names_it():
    for name in ("lake/t/_delta_log/00000000000000000000.json", "lake/t/a.parquet", "lake/plain/a.parquet"):
        put(name)
    assert millpond("sql", "FROM plain", "--tables", "lake", "--format", "csv").out == "i\n1\n"
    for named in (("--tables", "lake"), ("--tables", "lake/t"), ("--table", "t=lake/t")):
        run = millpond("sql", "FROM t", *named)
        assert (run.status, "Delta table" in run.error) == (1, True)


def test_a_table_is_named_however_its_folder_is(whole):
    put("t/_delta_log/00000000000000000000.json")
    put("t/a.parquet")
    for source in ("'t'", "read_parquet('t', allow_empty = true)", "read_parquet('' || 't')"):
        with pytest.raises(mp.QueryError, match="Delta table"):
            whole.sql(f"FROM {source}").count()


def test_a_macro_does_not_read_a_table_either(new_session):
    put("t/_delta_log/00000000000000000000.json")
    put("t/a.parquet")
    with pytest.raises(mp.QueryError, match="Delta table"):
        new_session().sql("CREATE MACRO scan(p) AS TABLE FROM read_parquet(p); FROM scan('t')").take_all()


def test_a_pivot_reads_a_plain_folder(whole):
    put("t/a.parquet")
    assert whole.sql("PIVOT 't' ON i USING count(*)").take_all() == [{"1": 1}]
