import datetime as dt
import json
import os
import random
import shutil
import struct
import uuid
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable, write_deltalake
from pyiceberg import manifest as m
from pyiceberg import types as t
from pyiceberg.transforms import BucketTransform, DayTransform
from pyiceberg.typedef import Record

import millpond as mp
from lakes import Delta, as_duckdb_gives, assert_same, run

ROWS = "SELECT range AS id, range % 4 AS k, 'v' || range AS text FROM range(1000)"


def numbers(start, stop, **more):
    return pa.table(
        {"id": pa.array(range(start, stop), pa.int64()), **{k: [v] * (stop - start) for k, v in more.items()}}
    )


def logged(folder, version, *actions):
    Path(folder, "_delta_log").mkdir(parents=True, exist_ok=True)
    Path(folder, "_delta_log", f"{version:020}.json").write_text("\n".join(map(json.dumps, actions)))


def made(folder, fields, files, features=(), **configuration):
    """A Delta table with what deltalake does not write."""
    schema = json.dumps({"type": "struct", "fields": fields})
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": features, "writerFeatures": features}
    metadata = {"id": str(uuid.uuid4()), "format": {"provider": "parquet", "options": {}}, "schemaString": schema, "partitionColumns": [], "configuration": configuration}  # fmt: skip
    adds = [{"add": {"partitionValues": {}, "size": os.path.getsize(f"{folder}/{f['path']}"), "modificationTime": 1, "dataChange": True, **f}} for f in files]  # fmt: skip
    logged(folder, 0, {"protocol": protocol}, {"metaData": metadata}, *adds)


def field(name, kind, **metadata):
    return {
        "name": name,
        "type": kind,
        "nullable": True,
        "metadata": {f"delta.columnMapping.{k}": v for k, v in metadata.items()},
    }


def with_deletion_vector(folder, deleted):
    from pyroaring import BitMap

    os.mkdir(folder)
    pq.write_table(numbers(0, 5000), f"{folder}/a.parquet", row_group_size=500)
    pq.write_table(numbers(5000, 5010), f"{folder}/b.parquet")
    data = struct.pack("<IQI", 1681511377, 1, 0) + BitMap(deleted).serialize()
    checksum = struct.pack(">I", __import__("zlib").crc32(data))
    Path(folder, "vector.bin").write_bytes(b"\x01" + struct.pack(">I", len(data)) + data + checksum)
    vector = {"storageType": "p", "pathOrInlineDv": Path(folder, "vector.bin").resolve().as_uri(), "offset": 1, "sizeInBytes": len(data), "cardinality": len(deleted)}  # fmt: skip
    files = [{"path": "a.parquet", "deletionVector": vector, "stats": '{"numRecords":5000}'}, {"path": "b.parquet"}]
    made(folder, [field("id", "long")], files, ["deletionVectors"])


def test_versions_times_and_checkpoints(either):
    for start in (0, 10, 20):
        write_deltalake("t", numbers(start, start + 10), mode="append")
    DeltaTable("t").create_checkpoint()
    DeltaTable("t").delete("id % 2 = 0")
    for version in range(3):
        os.utime(f"t/_delta_log/{version:020}.json", (1e9 + 100 * version,) * 2)
    assert [either.read_delta("t", version=n).count() for n in range(4)] == [10, 20, 30, 15]
    assert either.read_delta("t", timestamp=dt.datetime.fromtimestamp(1e9 + 150, dt.UTC)).count() == 20
    assert either.read_delta("t/", timestamp="2001-09-09 01:46:41").count() == 10
    with pytest.raises(mp.QueryError, match="Delta table"):
        either.read_delta("t", version=9)
    with pytest.raises(mp.QueryError, match="no such table"):
        either.read_delta("nowhere")


def test_a_frame_keeps_its_version_and_text_reads_the_newest(whole, lake):
    lake.write(whole.sql(ROWS))
    frame, text = lake.read(whole), whole.sql(f"SELECT count(*) AS n FROM '{lake.name}'")
    lake.write(whole.sql(ROWS), append=True)
    assert (frame.count(), text.take_all()) == (1000, [{"n": 2000}])


def test_deletion_vectors(either):
    with_deletion_vector("t", deleted := list(range(3, 5000, 7)))
    assert sorted(either.read_delta("t").to_arrow()["id"].to_pylist()) == sorted(set(range(5010)) - set(deleted))
    assert either.sql("SELECT count(*) AS n FROM 't/' WHERE id < 11").take_all() == [{"n": 9}]
    with pytest.raises(mp.QueryError, match="deletion vector"):
        either.sql("DELETE FROM 't/' WHERE id = 1")
    either.sql("DELETE FROM 't/' WHERE id = 5001")
    either.sql("SELECT 7 AS id").write_delta("t", overwrite=True)
    assert pa.RecordBatchReader.from_stream(DeltaTable("t").scan()).read_all()["id"].to_pylist() == [7]


@pytest.mark.parametrize("mode", ["name", "id"])
def test_column_mapping_in_nested_types(whole, mode):
    os.mkdir("t")
    whole.sql(
        "COPY (SELECT 1 AS c1, [{c3: 'x'}] AS c2) TO 'a.parquet' (FIELD_IDS {c1: 1, c2: {__duckdb_field_id: 2, element: {c3: 3}}})"
    )
    shutil.move("a.parquet", "t")
    inner = {"type": "struct", "fields": [field("in ner", "string", id=3, physicalName="c3"), field("new", "long", id=4, physicalName="c4")]}  # fmt: skip
    fields = [field("c2", "integer", id=1, physicalName="c1"), field("items", {"type": "array", "elementType": inner, "containsNull": True}, id=2, physicalName="c2")]  # fmt: skip
    made(
        "t",
        fields,
        [{"path": "a.parquet"}],
        ["columnMapping"],
        **{"delta.columnMapping.mode": mode, "delta.columnMapping.maxColumnId": "4"},
    )
    first = {"c2": 1, "items": [{"in ner": "x", "new": None}]}
    assert whole.read_delta("t").take_all() == [first]
    whole.sql("""INSERT INTO 't/' VALUES (2, [{"in ner": 'y', new: 5}])""")
    want = [first, {"c2": 2, "items": [{"in ner": "y", "new": 5}]}]
    assert whole.read_delta("t").sort("c2").take_all() == want
    assert sorted(Delta("t").rows().to_pylist(), key=str) == want


def test_an_unknown_feature_is_refused_by_name(whole):
    os.mkdir("t")
    made("t", [field("id", "long")], [], ["variantType", "variantShredding"])
    with pytest.raises(mp.QueryError, match="variantShredding"):
        whole.read_delta("t")


def test_sparks_timestamps_are_instants_in_any_zone(new_session):
    os.mkdir("t")
    moment = dt.datetime(2021, 3, 14, 2, 30, tzinfo=dt.UTC)  # a time of day that New York skipped
    rows = pa.table({"at": [moment], "list": [[moment]]})
    pq.write_table(rows, "t/a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    pq.write_table(rows, "t/b.parquet")
    made("t", [field("at", "timestamp"), field("list", {"type": "array", "elementType": "timestamp", "containsNull": True})], [{"path": "a.parquet"}, {"path": "b.parquet"}])  # fmt: skip
    frame = new_session().sql("SET TimeZone = 'America/New_York'; FROM 't/'")
    assert frame.take_all() == rows.to_pylist() * 2


def test_evolved_iceberg_schemas_and_partitions(either, catalogued):
    point = lambda x: pa.array([{"x": x, "y": "old"}] * 5, pa.struct([("x", pa.int32()), ("y", pa.string())]))  # noqa: E731
    first = numbers(0, 5, a="a", b="b", at=dt.datetime(2020, 1, 1)).append_column("p", point(1))
    table = catalogued.catalog.create_table("shop.events", first.schema)
    table.append(first)
    before = table.current_snapshot().snapshot_id
    table.update_schema().rename_column("a", "c").commit()
    table.update_schema().rename_column("b", "a").delete_column("p.y").update_column("p.x", t.LongType()).commit()
    table.update_schema().add_column(("p", "y"), t.StringType()).add_column("b", t.LongType()).commit()
    table.update_spec().add_identity("c").add_field("at", DayTransform()).commit()
    either.sql("SELECT 9 AS id, 'new' AS c, TIMESTAMP '1969-12-31 23:00' AS at, 3 AS b").write_iceberg(
        table, append=True
    )
    assert_same(either.read_iceberg(table).to_arrow(), catalogued.rows())
    assert either.read_iceberg(table).filter(id=0).take_all()[0] == {"id": 0, "c": "a", "a": "b", "at": dt.datetime(2020, 1, 1), "p": {"x": 1, "y": None}, "b": None}  # fmt: skip
    assert_same(either.read_iceberg(table.metadata_location, snapshot_id=before).to_arrow(), first)
    assert table.scan("at < '1970-01-01T00:00:00'").to_arrow()["id"].to_pylist() == [9]


def test_imported_files_are_read_by_their_names(either, catalogued):
    pq.write_table(rows := numbers(0, 5, a="a"), "plain.parquet")
    table = catalogued.catalog.create_table("shop.events", rows.schema)
    table.add_files([os.path.abspath("plain.parquet")])
    table.update_schema().rename_column("a", "z").commit()
    table.append(numbers(5, 9, z="z"))
    assert_same(either.read_iceberg("pond.shop.events").to_arrow(), catalogued.rows())


def add_deletes(table, rows, ids, content, partition=()):
    """pyiceberg has no call that commits a delete file."""
    fields = [each.with_metadata({"PARQUET:field_id": str(n)}) for each, n in zip(rows.schema, ids, strict=True)]
    pq.write_table(rows.cast(pa.schema(fields)), path := os.path.abspath(f"{uuid.uuid4().hex}.parquet"))
    is_equality = content == m.DataFileContent.EQUALITY_DELETES
    file = m.DataFile.from_args(content=content, file_path=path, file_format=m.FileFormat.PARQUET, partition=Record(*partition), record_count=len(rows), file_size_in_bytes=os.path.getsize(path), equality_ids=ids if is_equality else None)  # fmt: skip
    with pytest.MonkeyPatch.context() as patch, table.transaction() as transaction:
        patch.setattr(m.ManifestWriterV2, "content", lambda _: m.ManifestContent.DELETES)
        with transaction.update_snapshot().fast_append() as update:
            update.append_data_file(file)


def test_position_and_equality_deletes(either, catalogued):
    rows = pa.table({"id": [1, 2, 3, None, 2, 5], "k": list("aaaabb"), "gone": [0, 0, 0, 0, 0, 7]})
    table = catalogued.catalog.create_table("shop.events", rows.schema)
    table.update_spec().add_identity("k").commit()
    table.append(rows)
    path = next(path for path in catalogued.files() if "k=a" in path)
    add_deletes(
        table,
        pa.table({"file_path": [path], "pos": [0]}),
        [2147483546, 2147483545],
        m.DataFileContent.POSITION_DELETES,
        ["a"],
    )
    assert_same(either.read_iceberg(table).to_arrow(), catalogued.rows())
    add_deletes(table, pa.table({"id": [2, None]}), [1], m.DataFileContent.EQUALITY_DELETES, ["a"])
    add_deletes(table, pa.table({"gone": [7]}), [3], m.DataFileContent.EQUALITY_DELETES, ["b"])
    table.append(rows[1:2])
    table.update_schema().delete_column("gone").commit()
    listed = lambda: sorted(tuple(row.values()) for row in either.read_iceberg(table).take_all())  # noqa: E731
    assert listed() == [(2, "a"), (2, "b"), (3, "a")]
    either.sql("UPDATE t SET id = id + 10 WHERE id = 3", t=table)
    assert listed() == [(2, "a"), (2, "b"), (13, "a")]


@pytest.mark.parametrize("condition", ["id = 25", "id BETWEEN 21 AND 22", "k = 'p2'", "k IN ('p2', 'zz')", "id IN (21, 22, 23, 24, 25, 26, 27)", "id = 25 OR k = 'p2'"])  # fmt: skip
def test_files_that_a_filter_rules_out_are_not_opened(whole, lake, condition):
    lake.write(whole.sql("SELECT range AS id, 'p' || range // 10 AS k FROM range(50)"), partition_by="k")
    want = as_duckdb_gives(lake.rows(), f"FROM rows WHERE {condition}")
    for path in lake.files():
        if "k=p2" not in path:
            os.unlink(path)
    assert_same(lake.read(whole).filter(condition).to_arrow(), want)


def test_buckets_are_skipped(whole, catalogued):
    table = catalogued.catalog.create_table("shop.events", numbers(0, 1).schema)
    table.update_spec().add_field("id", BucketTransform(8)).commit()
    table.append(numbers(0, 500))
    assert "1 of 8 files" in whole.read_iceberg(table).filter(id=250).explain()


def test_skipping_never_loses_a_row(whole, lake):
    values = {
        "d": ["'nan'::DOUBLE", "1.5::DOUBLE", "-0.0::DOUBLE", "'-inf'::DOUBLE"],
        "s": ["''", "repeat('é', 70) || 'a'", "repeat('é', 70) || 'b'", "'it''s'"],
        "t": ["TIMESTAMPTZ '2020-01-01 00:00:00.000900+00'", "TIMESTAMPTZ '2020-01-01 00:00:00.000100+00'", "TIMESTAMPTZ '1960-01-01 03:00:00.5+02'", "NULL"],
        "n": ["1.25::DECIMAL(9, 2)", "-7.5::DECIMAL(9, 2)", "NULL", "0.01::DECIMAL(9, 2)"],
        "w": [f"1234567890123456789{n}.5::DECIMAL(30, 1)" for n in range(4)],
    }  # fmt: skip
    for n in (0, 1, 2, 3, 1):
        frame = whole.sql("SELECT " + ", ".join(f"CAST({v[n]} AS {k}) AS {name}" for (name, v), k in zip(values.items(), ["DOUBLE", "VARCHAR", "TIMESTAMPTZ", "DECIMAL(9, 2)", "DECIMAL(30, 1)"], strict=True)))  # fmt: skip
        lake.write(frame, append=True)
    if "delta" in type(lake).__name__.lower():
        write_deltalake(lake.name, lake.rows(), mode="append")
    chance, rows = random.Random(0), lake.rows()
    for name, constants in values.items():
        for constant in constants:
            condition = f"{name} {chance.choice(['<=', '=', '>='])} {constant}"
            assert_same(
                lake.read(whole).filter(condition).to_arrow(), as_duckdb_gives(rows, f"FROM rows WHERE {condition}")
            )


def test_tables_in_views_scripts_and_unsplit_text(new_session, lake):
    session = new_session()
    lake.write(session.sql(ROWS), partition_by="k")
    session.sql(
        f"CREATE VIEW t AS FROM '{lake.name}'; CREATE VIEW few AS FROM t WHERE id < 10; CREATE MACRO total() AS (SELECT sum(id) FROM few)"
    )
    session.sql(
        "CREATE TABLE copy AS FROM few; DELETE FROM t WHERE id = 9; DELETE FROM copy WHERE id NOT IN (SELECT id FROM few)"
    )
    assert session.sql("SELECT total() AS a, (SELECT sum(id) FROM copy) AS b").take_all() == [{"a": 36, "b": 36}]
    assert session.sql("SUMMARIZE t").take_all()[0]["count"] == 999
    assert session.sql(f"PIVOT '{lake.name}' ON k USING count(text) GROUP BY id").columns[1:] == [
        "0",
        "1",
        "2",
        "3",
    ]
    assert session.sql(f"SELECT max(events.id) AS n FROM '{lake.name}/'").take_all() == [{"n": 999}]


def test_the_command_line_knows_a_table(whole, lake):
    lake.write(whole.sql(ROWS))
    os.mkdir("lake")
    shutil.move(lake.name, "lake/moved")
    assert (
        run(
            "--tables",
            "lake",
            "--table",
            "u=lake/moved/",
            "--format",
            "csv",
            "SELECT count(*) AS n FROM moved JOIN u USING (id)",
        )
        == "n\n1000\n"
    )
