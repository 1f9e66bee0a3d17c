"""Bodies that could fail or stall the reader itself, and with it every record of their batch."""

import json
import sys
import uuid

from common.messaging.records import MAX_BAD_IN_A_ROW, MAX_REJECTED_PER_BODY, Reader
from common.protocol.records import PayRecord

GOOD = json.dumps({"orderSn": str(uuid.uuid4()), "userId": "u", "amount": "1.00"}).encode()


def test_no_depth_of_nesting_breaks_the_reader():
    limit = sys.getrecursionlimit()
    for depth in [*range(limit - 150, limit + 1), 100 * limit]:
        deep = b'{"a":' * depth + b"1" + b"}" * depth
        records, rejected = Reader(PayRecord).read([deep, b"[%b]" % deep, GOOD])
        assert (len(records), len(rejected)) == (1, 2)


def test_a_body_of_very_many_bad_records_is_one_dead_letter_and_its_good_ones_go_through():
    body = b"[%b%b]" % (b"1,{}," * MAX_REJECTED_PER_BODY, GOOD)
    records, [letter] = Reader(PayRecord).read([body])
    assert (len(records), letter.body) == (1, body)
    assert f"{2 * MAX_REJECTED_PER_BODY} bad records" in letter.cause


def test_a_body_that_is_all_junk_for_long_is_kept_whole_and_not_read_to_its_end():
    body = b"[%b,%b%b]" % (GOOD, b"1," * (MAX_BAD_IN_A_ROW + 1), GOOD)
    records, [letter] = Reader(PayRecord).read([body])
    assert (len(records), letter.body) == (1, body)
    assert "bad records in a row" in letter.cause


def test_a_bad_record_is_kept_byte_for_byte_so_that_a_replay_cannot_turn_it_into_a_good_one():
    bad = '{"orderSn": "%s", "userId": 1.50, "amount": 1e0, "note": "é,]"}'.encode() % str(uuid.uuid4()).encode()
    _, rejected = Reader(PayRecord).read([bad, b" [ %b ,\n%b,null ]" % (GOOD, bad)])
    assert [letter.body for letter in rejected] == [bad, bad, b"null"]
