"""Delta and Iceberg tables on a real S3 server."""

import uuid

import lake_trials
import pytest

import objects
from lakes import Delta, IcebergFolder


@pytest.mark.parametrize("trial", [lake_trials.two_writers, lake_trials.killed_jobs])
@pytest.mark.parametrize("kind", [Delta, IcebergFolder])
def test_no_row_is_lost_or_doubled(store, new_session, monkeypatch, kind, trial):
    for name, value in store.items():
        monkeypatch.setenv(name, value)
    trial(kind.on_store(f"s3://{objects.BUCKET}/{uuid.uuid4().hex}", store["AWS_ENDPOINT_URL"]), new_session)
