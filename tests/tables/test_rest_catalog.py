"""Iceberg tables in a REST catalog that is configured as pyiceberg's users do it."""

import contextlib

import pytest
import rest_catalog

import millpond as mp


@pytest.fixture
def server(tmp_path, monkeypatch):
    with rest_catalog.served(tmp_path) as running:
        monkeypatch.setenv("PYICEBERG_CATALOG__PROD__URI", running.uri)
        monkeypatch.setenv("PYICEBERG_CATALOG__PROD__TOKEN", rest_catalog.TOKEN)
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield running


def ids(server):
    return sorted(server.catalog.load_table("shop.events").scan().to_arrow()["id"].to_pylist())


def test_a_table_is_made_changed_and_read_through_it(server, new_session):
    session = new_session()
    session.sql("SELECT range AS id, range % 2 AS k FROM range(4)").write_iceberg("prod.shop.events", partition_by="k")
    merge = "MERGE INTO prod.shop.events USING (VALUES (3, 1), (9, 1)) AS s(id, k) USING (id)"
    session.sql(f"{merge} WHEN MATCHED THEN DELETE WHEN NOT MATCHED THEN INSERT")
    assert ids(server) == sorted(session.read_iceberg("prod.shop.events").id.compute().to_pylist()) == [0, 1, 2, 9]

    server.loses_answers = True  # whatever the client makes of that, the files of the commit must stay
    with contextlib.suppress(mp.QueryError):
        session.sql("INSERT INTO prod.shop.events VALUES (20, 0)")
    assert ids(server) == [0, 1, 2, 9, 20]


def test_a_refusal_names_its_cause_and_not_the_token(server, new_session, monkeypatch):
    monkeypatch.setenv("PYICEBERG_CATALOG__PROD__TOKEN", "expired-token")
    with pytest.raises(mp.QueryError, match="401") as raised:
        new_session().read_iceberg("prod.shop.events")
    assert "expired-token" not in str(raised.value)
