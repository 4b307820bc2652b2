import pytest

from lakes import Delta, IcebergFolder, IcebergInCatalog


@pytest.fixture(params=[Delta, IcebergFolder], ids=["delta", "iceberg"])
def lake(request, tmp_path):
    """A place for one table, and its format's own library."""
    return request.param(str(tmp_path / "events"))


@pytest.fixture
def catalogued(tmp_path, monkeypatch):
    return IcebergInCatalog(tmp_path, monkeypatch)
