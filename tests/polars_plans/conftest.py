import pytest

import millpond as mp
from millpond.api.polars_plans import running


@pytest.fixture(params=["little data", "much data"])
def engine(request, split, monkeypatch):
    """It must split every step. With much data it keeps only the order that Polars promises, so both ways are tried."""
    if request.param == "much data":
        monkeypatch.setattr(running, "_MOST_WHOLE_BYTES", -1)
    return mp.PolarsEngine(split, strict=True)
