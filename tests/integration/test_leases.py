import time
from datetime import timedelta

import pytest
from django.db.models import F

from common.databases import ORDERS
from common.postgres.leases import Lease
from orders.models.housekeeping import LeaseRow

pytestmark = pytest.mark.usefixtures("databases")


def let_pass(seconds):
    LeaseRow.objects.update(until=F("until") - timedelta(seconds=seconds))


def test_one_process_holds_it_until_it_is_released_or_runs_out():
    first, second = Lease(ORDERS, "job", 30), Lease(ORDERS, "job", 30)
    with first as mine:
        assert (mine, second.take(), first.take(), Lease(ORDERS, "other job", 30).take()) == (True, False, True, True)
    assert (first.is_held, second.take(), first.take()) == (False, True, False)
    let_pass(30)
    assert first.take()


def test_a_holder_that_was_frozen_knows_it_and_leaves_its_successor_alone(monkeypatch):
    frozen, successor = Lease(ORDERS, "job", 30), Lease(ORDERS, "job", 30)
    assert frozen.take()
    let_pass(30)
    monotonic = time.monotonic
    monkeypatch.setattr(time, "monotonic", lambda: monotonic() + 30)
    assert successor.take()

    assert not frozen.is_held
    frozen.release()
    assert (frozen.take(), successor.take()) == (False, True)


@pytest.mark.parametrize("ahead_by", [60, -60])
def test_under_a_new_primary_with_another_clock_it_runs_once_more_in_full_and_no_longer(ahead_by):
    holder, other = Lease(ORDERS, "job", 30), Lease(ORDERS, "job", 30)
    assert holder.take()
    LeaseRow.objects.update(server_started_at=F("server_started_at") - timedelta(days=1))
    let_pass(ahead_by)

    assert (other.take(), other.take(), holder.is_held) == (False, False, True)
    let_pass(30)
    assert other.take()
