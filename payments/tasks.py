from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, cast

from pydantic import TypeAdapter

from common.messaging.consumer import record_task
from common.messaging.inbox import Inbox, Leftovers
from common.messaging.records import Reader
from common.messaging.routes import QueueRoute
from common.protocol import topology
from common.protocol.records import CheckoutRecord, PayRecord, ReceiptRecord, RefundRecord, ReverseRecord
from payments import charging, replying, reversing
from payments.cards import requests
from payments.models import DeadLetter, tallies
from payments.providers import takes_cards

_RECEIPT, _REVERSE = TypeAdapter(ReceiptRecord), TypeAdapter(ReverseRecord)


def _is_receipt(record: object) -> bool:
    return isinstance(record, dict) and "received" in record and "amount" not in record


def _reverse_or_receipt(record: object) -> Any:
    return (_RECEIPT if _is_receipt(record) else _REVERSE).validate_python(record)


def _answer_reversals(records: Sequence[ReverseRecord]) -> Leftovers[ReverseRecord] | None:
    if receipts := [cast(ReceiptRecord, record) for record in records if _is_receipt(record)]:
        requests.note_receipts(receipts)
    reversals = [record for record in records if not _is_receipt(record)]
    return replying.answer(reversing.reverse, reversals) if reversals else None


def _inbox(route: QueueRoute, reader: Reader[Any], handle: Callable[..., Any], stage: str) -> Inbox[Any]:
    return Inbox(route, reader, handle, DeadLetter, tallies, stage)


balance_requests = _inbox(topology.PAY, Reader(PayRecord), partial(replying.answer, charging.charge), "charge")
card_requests = _inbox(topology.PAY, Reader(CheckoutRecord), partial(replying.answer, requests.pay), "charge")
pay_requests = card_requests if takes_cards() else balance_requests
reverse_requests = _inbox(topology.REVERSE, Reader(ReverseRecord, _reverse_or_receipt), _answer_reversals, "reverse")
refund_requests = _inbox(topology.REFUND, Reader(RefundRecord), partial(replying.answer, reversing.refund), "refund")
charge_orders = record_task("payments.tasks.charge_orders", pay_requests)
reverse_orders = record_task("payments.tasks.reverse_orders", reverse_requests)
refund_parts = record_task("payments.tasks.refund_parts", refund_requests)
