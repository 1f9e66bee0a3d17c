"""A handler that fails for a reason that nobody foresaw."""

import uuid
from dataclasses import replace

import pytest
from celery.exceptions import Reject
from django.db import OperationalError

from common.databases import ORDERS, query
from common.messaging import inbox
from common.messaging.broker import BrokerUnavailable
from common.messaging.records import encode
from orders import tasks
from orders.models import DeadLetter
from tests.faults.selling import open_shop, place_together
from tests.integration import by_hand

RECORDS = [{"orderSn": str(uuid.UUID(int=number))} for number in range(9)]


def receive(handle):
    replace(tasks.timers, handle=handle).receive([encode(RECORDS)])


def test_the_record_at_fault_becomes_a_dead_letter_and_its_batch_goes_through(databases):
    open_shop()
    *good, bad = place_together(5)
    fail_for_one = f"""
        CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'out of the blue'; END $$;
        CREATE TRIGGER fail BEFORE UPDATE ON orders FOR EACH ROW WHEN (old.order_sn = '{bad}') EXECUTE FUNCTION fail()
    """
    query(ORDERS, fail_for_one)
    try:
        tasks.results.receive([encode([{"orderSn": order_sn, "status": 0} for order_sn in (*good, bad)])])
    finally:
        query(ORDERS, "DROP FUNCTION fail CASCADE")

    assert [by_hand.status(order_sn) for order_sn in (*good, bad)] == ["paid"] * 4 + ["pending"]
    letter = DeadLetter.objects.get()
    assert (str(letter.order_sn), letter.cause) == (bad, "failed 3 times: ProgrammingError: out of the blue")


def test_a_failure_that_does_not_repeat_makes_no_dead_letter(databases):
    handled, tries_alone = [], []

    def handle(records):
        if RECORDS[4] in records:
            tries_alone.extend(records * (len(records) == 1))
            if len(tries_alone) < inbox.TRIES:
                raise KeyError("for now")
        handled.extend(records)

    receive(handle)

    assert (handled, DeadLetter.objects.count()) == (RECORDS, 0)


@pytest.mark.parametrize("outage", [OperationalError(), BrokerUnavailable(), MemoryError(), "SELECT FROM not_migrated"])
def test_an_outage_gives_the_batch_back_whole(databases, outage):
    def handle(records):
        assert records == RECORDS
        if isinstance(outage, str):
            query(ORDERS, outage)
        raise outage

    with pytest.raises(Reject):
        receive(handle)

    assert not DeadLetter.objects.exists()
