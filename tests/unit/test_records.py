import json
import tracemalloc
from decimal import Decimal

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from common import limits
from common.messaging.records import Reader, encode
from common.protocol.records import PayRecord, ResultRecord

ORDER_SN = "019b5683-2f00-7000-8d41-6c1f0a52be97"
pay_requests = Reader(PayRecord)


def pay(amount='"1.00"', user_id='"ann"', more=""):
    return f'{{"orderSn": "{ORDER_SN}", "userId": {user_id}, "amount": {amount}{more}}}'.encode()


@pytest.mark.parametrize(
    ("written", "read"),
    [('"0.10"', "0.10"), ("0.1", "0.10"), ("7", "7.00"), ("1E+2", "100.00"), ("9007199254740993.01",) * 2],
)
def test_an_amount_is_read_digit_for_digit(written, read):
    [record], _ = pay_requests.read([pay(written)])

    assert str(record["amount"]) == read


@pytest.mark.parametrize(
    "amount", ["0", "-1", "0.001", "1.0000000000000000001", "NaN", '"NaN"', "true", "null", '"1,00"', "1e400", '"١"']
)
def test_an_amount_is_never_rounded_or_guessed(amount):
    records, [rejected] = pay_requests.read([pay(amount)])

    assert (records, rejected.key) == ([], ORDER_SN)
    assert rejected.cause.startswith("amount: ")


def test_an_integer_user_id_is_its_digits_and_unknown_fields_are_ignored():
    records, _ = pay_requests.read([pay(user_id="17", more=', "extra": [1]')])

    assert records == [{"orderSn": ORDER_SN, "userId": "17", "amount": Decimal("1.00")}]


@pytest.mark.parametrize("bad", [b"null", b"[]", b'"x"', pay(user_id=r'"a\u0000"'), pay(user_id=r'"\ud800"')])
def test_a_bad_record_takes_no_neighbour_with_it(bad):
    records, rejected = pay_requests.read([b"[%b,%b,%b]" % (pay(), bad, pay())])

    assert len(records) == 2
    assert [json.loads(letter.body) for letter in rejected] == [json.loads(bad)]


def test_the_largest_body_of_good_records_is_read_whole():
    record = pay(more=', "attempt": 1, "goodsId": 1, "quantity": 1')
    count = (limits.MAX_MESSAGE_BYTES - 1) // (len(record) + 1)

    records, rejected = pay_requests.read([b"[%b]" % b",".join([record] * count)])

    assert (len(records), rejected) == (count, [])


@pytest.mark.parametrize("junk", [b"1", b"{}", b"1.5", b'{"orderSn":1}', pay("-1")])
@pytest.mark.parametrize("around", [b"[%b]", b'{"a":[%b]}'])
def test_the_largest_body_of_junk_is_kept_whole_in_bounded_memory(junk, around):
    body = around % b",".join([junk] * (limits.MAX_MESSAGE_BYTES // (len(junk) + 1) - 9))
    if around != b"[%b]" and len(junk) > 3:
        body = body[: body.index(b",{", 2**20)] + b"]}"  # One record is parsed whole, which tracing makes slow.

    tracemalloc.start()
    records, [rejected] = pay_requests.read([body])
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()

    assert (records, rejected.body == body) == ([], True)
    assert peak < 2 * limits.MAX_MESSAGE_BYTES


def test_good_records_among_thousands_of_bad_ones_go_through():
    body = b"[%b]" % b",".join([b"1", b"2", pay()] * 1500)

    records, [rejected] = pay_requests.read([body])

    assert (len(records), rejected.body, rejected.cause.partition(",")[0]) == (1500, body, "3000 bad records")


@pytest.mark.parametrize(
    "body", [b"[%b,]" % pay(), b"[%b" % pay(), b"[%b]]" % pay(), b"[%b 1]" % pay(), b"[,]", b"[]1"]
)
def test_no_record_of_a_broken_array_is_believed(body):
    records, [rejected] = pay_requests.read([body, b" [ ] "])

    assert (records, rejected.body) == ([], body)


@pytest.mark.parametrize("body", [b"", b"\xff", b"{", b"[" * 100_000, b"1e99999999999999999999", b"9" * 5000])
def test_a_body_that_is_not_json_is_kept_as_it_came(body):
    records, [rejected] = pay_requests.read([body, pay()])

    assert (len(records), rejected.body) == (1, body)


@pytest.mark.parametrize(
    ("url", "is_good"),
    [
        ("https://pay.example.com/" + "x" * 4976, True),
        ("weixin://wxpay/bizpayurl?pr=1", True),
        ("https://pay.example.com/" + "x" * 4977, False),
        ("JavaScript://%0Aalert(1)", False),
        ("https://pay.example.com/\n", False),
        ("/pay", False),
    ],
)
def test_a_payment_url_is_one_that_a_page_can_safely_open(url, is_good):
    records, _ = Reader(ResultRecord).read([encode({"orderSn": ORDER_SN, "status": 4, "paymentUrl": url})])

    assert len(records) == is_good


def test_a_long_error_message_is_cut_and_the_verdict_kept():
    [record], _ = Reader(ResultRecord).read([encode({"orderSn": ORDER_SN, "status": 1, "errorMessage": "x" * 999})])

    assert record["errorMessage"] == "x" * 200


@settings(derandomize=True, database=None, deadline=None)
@given(st.decimals(min_value="0.01", max_value="9999999999999900", places=2))
def test_a_record_survives_being_encoded_again(amount):
    record = {"orderSn": ORDER_SN, "userId": "限", "amount": amount}

    assert pay_requests.read([encode(record)]) == ([record], [])
