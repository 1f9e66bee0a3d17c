from io import StringIO

import psycopg
from django.core.management import call_command

from operations.monitoring import alerts
from operations.monitoring.metrics import exposition
from operations.monitoring.status import gather
from tests.harness import wait_until
from tests.listeners import Webhook


def connect_standby(databases):
    """A physical replication session that no commit waits for, as an asynchronous standby opens one."""
    return psycopg.connect(databases.servers.postgres.superuser_url, replication="true", autocommit=True)


def problems():
    return [problem.name for problem in gather().problems if "standby" in problem.name]


def test_a_standby_that_goes_away_is_a_problem_until_it_is_back_or_forgotten(place, databases, settings):
    missing = ["orders_standby_missing", "payments_standby_missing"]
    with Webhook() as webhook:
        settings.ALERT_WEBHOOK_URL = webhook.url
        for _ in range(2):
            with connect_standby(databases):
                alerts.watch()
                assert problems() == []
                assert 'seckill_standbys{service="orders"} 1.0' in exposition(gather()).decode()
            wait_until(lambda: problems() == missing)
            alerts.watch()
        assert 'seckill_problem{name="orders_standby_missing"} 1.0' in exposition(gather()).decode()

        call_command("forget_standbys", stdout=StringIO())
        alerts.watch()
    assert problems() == []
    assert [webhook.states_of(name) for name in missing] == [["started", "cleared"] * 2] * 2
