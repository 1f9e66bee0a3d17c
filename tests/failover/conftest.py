import pytest

pytest.register_assert_rewrite("tests.failover.support", "tests.failover.sale")

from tests.failover.support import replicated_system  # noqa: E402


@pytest.fixture(scope="package")
def shared_shop(servers, django_db_setup):
    with replicated_system(servers) as system:
        yield system


@pytest.fixture
def shop(shared_shop):
    """The running product that these tests share, with both standbys in step."""
    shared_shop.heal()
    return shared_shop
