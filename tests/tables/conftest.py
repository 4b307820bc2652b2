import pytest

from lakes import Delta, IcebergFolder, IcebergInCatalog


@pytest.fixture(params=[Delta, IcebergFolder], ids=["delta", "iceberg"], scope="module")
def table_format(request):
    """Its tests run together, since an executor that loads both libraries is replaced."""
    return request.param


@pytest.fixture
def lake(table_format, tmp_path):
    """A place for one table, and its format's own library."""
    return table_format(str(tmp_path / "events"))


@pytest.fixture
def catalogued(tmp_path, monkeypatch):
    return IcebergInCatalog(tmp_path, monkeypatch)
