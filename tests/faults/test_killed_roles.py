"""Processes that die: at any moment under load, and at each gap between a commit and a message."""

import signal
from contextlib import suppress

import psutil
import pytest

from orders.models import MessageStatus
from sandbox.embedded.process import is_alive
from sandbox.running.roles import ALL_ROLES, WORKER_QUEUES
from tests.faults.rig import PAY, RESULT, records_in
from tests.harness import wait_until


def test_killing_each_role_in_turn_loses_nothing(rig):
    with rig.under_load():
        for role in ALL_ROLES:
            rig.stack[role].kill()
            rig.stack.start()
            rig.wait_for_buyers(10)


def test_web_workers_end_with_a_killed_server_and_free_its_port(rig):
    workers = rig.stack["web"].children()
    assert workers

    rig.stack["web"].send_signal(signal.SIGKILL)

    wait_until(lambda: not any(map(is_alive, workers)))
    rig.stack.start()
    rig.assert_new_orders_get_paid()


@pytest.mark.parametrize("rounds", [2, pytest.param(25, marks=pytest.mark.long)])
def test_workers_outlive_their_killed_pool_children(rig, rounds):
    workers = [rig.stack[role] for role in WORKER_QUEUES]
    pids = [worker.pid for worker in workers]
    with rig.under_load(per_second=100):
        for _ in range(rounds):
            for worker in workers:
                for child in wait_until(worker.children):
                    with suppress(psutil.NoSuchProcess):
                        child.kill()
            rig.assert_new_orders_get_paid()
    assert [worker.pid for worker in workers] == pids


def test_a_batch_whose_pool_child_is_killed_goes_back_to_its_queue(rig):
    rig.stack["beat"].kill()  # So that no compensation can stand in for the redelivery.
    rig.to_database["payments"].silence_at(b"INSERT INTO pay")
    order = rig.new_order()
    wait_until(rig.to_database["payments"].tripped.is_set)
    [child] = rig.stack["payments"].children()
    child.kill()
    rig.to_database["payments"].cut()

    rig.assert_paid_once(order)
    assert rig.message(order).retry_count == 0


def test_a_sender_killed_between_claim_and_publish_is_replaced_when_its_lease_ends(rig):
    rig.to_broker["outbox"].silence_at(b"orderSn")
    order = rig.new_order()
    wait_until(rig.to_broker["outbox"].tripped.is_set)
    rig.stack["outbox"].kill()
    assert (rig.message(order).status, rig.charges(order)) == (MessageStatus.SENDING, 0)

    rig.heal()
    rig.assert_paid_once(order)


def test_a_sender_killed_between_publish_and_mark_sends_twice_and_charges_once(rig):
    rig.take_down("payments", PAY)
    rig.to_database["outbox"].silence_at(b"last_error = NULL")
    order = rig.new_order()
    wait_until(rig.to_database["outbox"].tripped.is_set)
    rig.stack["outbox"].kill()
    assert (rig.message(order).status, rig.depth(PAY)) == (MessageStatus.SENDING, 1)

    rig.to_database["outbox"].cut()
    rig.stack["outbox"].start()
    wait_until(lambda: rig.depth(PAY) == 2)
    rig.heal()
    rig.assert_paid_once(order)


def test_payments_killed_between_charge_and_reply_charges_once(rig):
    rig.to_broker["payments"].silence_at(b"paymentRef")
    order = rig.new_order()
    wait_until(rig.to_broker["payments"].tripped.is_set)
    rig.stack["payments"].kill()
    assert (rig.charges(order), rig.order(order["orderSn"])["status"]) == (1, "pending")

    rig.heal()
    rig.assert_paid_once(order)


def test_orders_killed_between_settling_and_acknowledging_sells_once(rig):
    rig.to_broker["orders"].silence_at(b"paymentRef")
    order = rig.new_order()
    rig.wait_for_status(order["orderSn"], "paid")
    rig.stack["orders"].kill()
    rig.to_broker["orders"].cut()
    wait_until(lambda: rig.depth(RESULT) > 0)

    settled = rig.tally("orders", "settle")
    rig.heal()
    wait_until(lambda: rig.tally("orders", "settle") > settled)
    rig.assert_paid_once(order)


def test_sigterm_finishes_and_acknowledges_the_work_in_hand(rig):
    rig.stack["beat"].kill()  # No copy of the request is to join it in the queue.
    worker, database, log = rig.stack["payments"], rig.to_database["payments"], rig.log_from_now("payments")
    database.silence_at(b"INSERT INTO pay")
    order = rig.new_order()
    wait_until(database.tripped.is_set)
    worker.ask_to_stop(signal.SIGTERM)
    wait_until(lambda: "Warm shutdown" in log() or rig.consumers(PAY) == 0)
    assert worker.running
    database.resume()

    assert worker.stop() == 0
    rig.assert_paid_once(order)
    assert records_in(rig.take(PAY)) == []
