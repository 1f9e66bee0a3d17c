"""Workers that are away for long, or answer nothing, while the rest runs on."""

import time
from collections import Counter
from contextlib import suppress

import pytest

from common.messaging.outbox.models import MAX_TRIES
from orders.models import MessageStatus
from tests.faults.rig import CLOSE_DELAY, OUTBOX, PAY, REPLY_TIMEOUT, UPKEEP, records_in
from tests.harness import wait_until


def test_stopped_payments_close_no_pending_order_and_fill_no_queue_with_copies(rig):
    rig.take_down("payments", PAY)
    with rig.under_load():
        order = rig.new_order()
        overdue_at = time.monotonic() + CLOSE_DELAY + REPLY_TIMEOUT
        wait_until(lambda: time.monotonic() > overdue_at)
        for task in ("compensate", "sweep"):
            ran = rig.tally("orders", task, "calls")
            wait_until(lambda task=task, ran=ran: rig.tally("orders", task, "calls") > ran)

        bodies = rig.take(PAY)
        assert set(Counter(record["orderSn"] for record in records_in(bodies)).values()) == {1}
        assert (rig.order(order["orderSn"])["status"], rig.message(order).retry_count) == ("pending", 0)
        rig.publish(PAY, *bodies)
        rig.stack.start()
    rig.assert_paid_once(order)


def test_a_request_unanswered_five_times_needs_attention_and_is_still_resent(rig):
    rig.take_down("payments", PAY)
    copies = []
    with rig.channel() as deaf_service:
        deaf_service.basic_consume(PAY, no_ack=True, callback=copies.append)
        order = rig.new_order()
        statuses = []
        for expected in range(1, MAX_TRIES + 3):
            while len(copies) < expected:
                with suppress(TimeoutError):
                    deaf_service.connection.drain_events(timeout=1)
            wait_until(lambda: rig.message(order).status != MessageStatus.SENDING)
            message = rig.message(order)
            statuses.append((message.retry_count, message.status))
            # Spares the test the backoff, which `test_outbox` pins.
            rig.sql("orders", "UPDATE local_message SET next_retry_time = now() WHERE id = %s", [message.id])

    assert statuses[-1][0] > MAX_TRIES
    for tries, status in statuses:
        assert status == (MessageStatus.SENT if tries < MAX_TRIES else MessageStatus.NEEDS_ATTENTION)
    rig.stack.start()
    rig.assert_paid_once(order)
    assert rig.message(order).status == MessageStatus.SUCCEEDED


@pytest.mark.parametrize("seconds", [6, pytest.param(150, marks=pytest.mark.long)])
def test_ticks_of_two_beats_do_not_pile_up_for_stopped_workers_or_act_twice(rig, seconds):
    second_beat = rig.stack.program("second-beat", rig.stack["beat"].command)
    second_beat.start()
    try:
        with rig.under_load():
            rig.take_down("outbox", OUTBOX)
            rig.take_down("orders", UPKEEP)
            back_at = time.monotonic() + seconds
            wait_until(lambda: time.monotonic() > back_at, timeout=seconds + 60)

            # Two seconds' worth of nudges and ticks outlive the rest, however long the workers stay away.
            assert 0 < rig.depth(OUTBOX) < 80
            swept, began = rig.tally("orders", "sweep", "calls"), time.monotonic()
            rig.stack.start()
            rig.assert_new_orders_get_paid()
            sweeps = rig.tally("orders", "sweep", "calls") - swept
            assert sweeps <= 2 * (time.monotonic() - began) + 2
        assert second_beat.running
    finally:
        second_beat.kill()
