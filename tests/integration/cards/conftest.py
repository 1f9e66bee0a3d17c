import pytest

from payments.providers import provider
from sandbox.stripe_stand_in import StandIn

pytest.register_assert_rewrite("tests.integration.cards.shop")


@pytest.fixture
def stripe(settings):
    """A stand-in, with this process's provider pointed at it."""
    with StandIn(calls_per_second=1000) as stand_in:
        for name, value in stand_in.environment().items():
            setattr(settings, name.removeprefix("SECKILL_"), int(value) if value.isdecimal() else value)
        provider.cache_clear()
        yield stand_in
    provider.cache_clear()


@pytest.fixture
def shop(databases, stripe):
    from tests.integration.cards.shop import Shop  # This file may be read before Django is set up.

    databases.purge_queues("order.reverse.queue")
    return Shop(databases, stripe)
