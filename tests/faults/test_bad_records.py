"""Records and rows that can never succeed, among those that can."""

import json
import uuid

import pytest

from tests.faults.rig import CLOSE, OUTBOX, PAY, RESULT, REVERSE
from tests.harness import wait_until

UNKNOWN = "0198f000-0000-7000-8000-000000000001"


@pytest.fixture
def letters(rig):
    """Gives each dead letter by its queue and body."""

    def read():
        rows = [row for service in ("orders", "payments") for row in rig.sql(service, "SELECT * FROM dead_letter")]
        return {(row.queue, bytes(row.body)): row for row in rows}

    yield read
    for service in ("orders", "payments"):
        rig.sql(service, "DELETE FROM dead_letter")


def request(**changes):
    return json.dumps({"orderSn": str(uuid.uuid4()), "userId": "u", "amount": "1.00", **changes}).encode()


def test_each_bad_record_is_kept_once_with_its_cause_however_often_it_comes(rig, letters):
    unknown = json.dumps({"orderSn": UNKNOWN, "status": 0}, separators=(",", ":")).encode()
    causes = {
        (PAY, b"\xff\xfe{}"): "not UTF-8 JSON",
        (PAY, b"{'orderSn'"): "not UTF-8 JSON",
        (PAY, b'"a string"'): "dictionary",
        (PAY, b'{"userId": "u", "amount": 1}'): "orderSn",
        (PAY, request(amount="-5.00")): "amount",
        (PAY, request(amount=0.001)): "amount",
        (PAY, request(userId="u\0")): "userId",
        (PAY, request(userId="\ud800")): "userId",
        (PAY, request(userId=1.5)): "userId",
        (PAY, request(attempt=10**30)): "attempt",
        (REVERSE, request(amount=float("nan"))): "amount",
        (RESULT, b"\0"): "not UTF-8 JSON",
        (RESULT, request(status=7)): "status",
        (RESULT, request(status=1, errorMessage="\0")): "NUL",
        (RESULT, unknown): "no such order",
        (CLOSE, b'{"orderSn":"%s"}' % UNKNOWN.encode()): "no such order",
    }
    for queue, body in causes:
        rig.publish(queue, body, body)
    rig.assert_new_orders_get_paid()
    for queue, body in causes:
        rig.publish(queue, body)

    wait_until(lambda: sum(letter.times_seen for letter in letters().values()) == 3 * len(causes))
    kept = letters()
    assert kept.keys() == causes.keys()
    for key, cause in causes.items():
        assert cause in kept[key].cause
    assert str(kept[RESULT, unknown].order_sn) == UNKNOWN


def test_a_bad_record_inside_an_array_takes_no_neighbour_with_it(rig, letters):
    rig.stack["beat"].kill()  # No resend is to stand in for the neighbours.
    rig.take_down("outbox", OUTBOX)
    first, last = rig.new_order(), rig.new_order()
    bad = request(amount=-1.50)
    good = [json.dumps(rig.message(order).content).encode() for order in (first, last)]
    rig.publish(PAY, b"[%b,\n  %b , %b]" % (good[0], bad, good[1]))

    rig.assert_paid_once(first)
    rig.assert_paid_once(last)
    assert list(wait_until(letters)) == [(PAY, bad)]


def test_more_unsendable_rows_than_a_batch_holds_do_not_stop_new_orders(rig):
    unsendable = """
        INSERT INTO local_message (message_id, business_key, business_type, content, next_retry_time)
        SELECT key || ':event:1', key, 'event', '{"type": "order.mislaid"}', now() - interval '1 day'
        FROM (SELECT gen_random_uuid() AS key FROM generate_series(1, 5000)) AS keys
    """
    failed = "SELECT count(*) FROM local_message WHERE last_error LIKE 'unknown message type%' AND status IN (0, 4)"
    with rig.under_load():
        rig.sql("orders", unsendable)
        rig.assert_new_orders_get_paid()
        wait_until(lambda: rig.value("orders", failed) == 5000)
        rig.assert_new_orders_get_paid()
        rig.sql("orders", "DELETE FROM local_message WHERE business_type = 'event'")
