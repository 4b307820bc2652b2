"""One S3 server and one Ray cluster for all the tests that need them."""

import contextlib
import os

import pytest

import millpond as mp
import objects
import rig

MEMORY = "1GiB"


@pytest.fixture(scope="session")
def store():
    """The variables that reach the S3 server, from the cluster's nodes too."""
    rig.bridge()
    with objects.server(rig.HEAD_IP) as environment:
        yield environment


@pytest.fixture(scope="session")
def _cluster():
    with rig.Cluster() as cluster:
        yield cluster


@pytest.fixture
def cluster(_cluster, monkeypatch):
    """Two nodes of one CPU each. A test that kills one need not replace it."""
    for node in _cluster.nodes[2:]:
        _cluster.remove(node)
    _cluster.add_nodes(2 - len(_cluster.nodes))
    for name, value in _cluster.variables.items():
        monkeypatch.setenv(name, value)
    return _cluster


@pytest.fixture
def join(cluster):
    """Starts a session whose scratch folder no node can see."""
    with contextlib.ExitStack() as sessions:

        def start(**options):
            usual = {"address": cluster.address, "memory_limit": MEMORY, "scratch": cluster.private / "scratch"}
            return sessions.enter_context(mp.Session(**{**usual, **options}))

        yield start


@pytest.fixture
def shuffle_paths(cluster, store, monkeypatch):
    """For each place that shuffle data can have, its setting."""
    for name, value in store.items():
        monkeypatch.setenv(name, value)
    name = f"shuffle-{os.urandom(4).hex()}"
    return {"workers": None, "folder": str(cluster.shared / name), "store": f"s3://{objects.BUCKET}/{name}"}
