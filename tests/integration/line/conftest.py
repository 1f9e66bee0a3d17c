import pytest


@pytest.fixture(autouse=True)
def _on_real_databases(databases):
    pass
