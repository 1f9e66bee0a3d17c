from contextlib import contextmanager

import pytest
from django.db import OperationalError, connections

from common.messaging import dead_letters
from common.messaging.publisher import publisher
from common.messaging.records import Rejected
from orders.models import DeadLetter
from tests.integration.admin.support import LEDGER, ORDERS, USERS, item, log, notices, paid

PAYMENTS_PAGES = [USERS, f"{USERS}ann/change/", LEDGER, f"{LEDGER}export/?download=1", "/admin/payments/deadletter/"]


@contextmanager
def payments_down(databases):
    name = f"{databases.name}_payments"
    with databases.connect("orders", superuser=True) as db:
        db.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
        try:
            db.execute("SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity WHERE datname = %s", [name])
            yield
        finally:
            db.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
            connections["payments"].close()


def assert_pages_explain(operator, order_sn, cause):
    for url in PAYMENTS_PAGES:
        response = operator.get(url)
        assert (response.status_code, cause in response.text) == (503, True), url
    order = operator.get(f"{ORDERS}{order_sn}/change/").text
    assert "Paid: 10.00." in order
    assert cause in order.partition("Not seen:")[2]


def test_pages_say_when_the_payments_database_is_down(operator, databases):
    item()
    order_sn = paid()
    asked = operator.choose(USERS, "top_up", "ann")
    with payments_down(databases):
        assert_pages_explain(operator, order_sn, "payments database is unavailable")
        assert operator.confirm(USERS, asked, amount=5).status_code == 503
    assert log() == []
    assert "done for 1 buyer" in notices(operator.confirm(USERS, asked, amount=5))


def test_pages_say_when_the_payments_database_is_not_configured(operator, monkeypatch, settings):
    item()
    order_sn = paid()
    monkeypatch.setitem(settings.DATABASES["payments"], "NAME", "")
    assert_pages_explain(operator, order_sn, "SECKILL_PAYMENTS_DATABASE_URL is not set")


def test_a_download_that_is_cut_short_fails_instead_of_ending(operator, databases):
    item()
    paid()
    download = operator.get(f"{LEDGER}export/", {"download": "1"})
    with payments_down(databases), pytest.raises(OperationalError):
        list(download.streaming_content)


def test_a_dead_letter_stays_open_when_there_is_no_broker(operator, settings):
    dead_letters.keep(DeadLetter, "pay.result.queue", [Rejected(b"junk", "bad")])
    publisher.close()
    settings.BROKER_URLS = []
    assert "Not sent" in notices(operator.choose("/admin/orders/deadletter/", "replay", DeadLetter.objects.get().pk))
    assert (DeadLetter.objects.get().status, log()) == ("open", [])
