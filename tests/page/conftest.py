import pytest


@pytest.fixture(scope="session")
def browser():
    from browser import chromium

    with chromium() as running:
        yield running
