from celery import shared_task

from common.messaging.consumer import RecordTask
from common.messaging.inbox import Inbox
from common.messaging.records import Reader
from common.protocol import topology
from common.protocol.records import PayRecord, ReverseRecord
from payments import charging, replying, reversing
from payments.models import DeadLetter, tallies

pay_requests = Inbox(
    topology.PAY,
    Reader(PayRecord),
    lambda records: replying.answer(charging.charge, records),
    DeadLetter,
    tallies,
    "charge",
)
reverse_requests = Inbox(
    topology.REVERSE,
    Reader(ReverseRecord),
    lambda records: replying.answer(reversing.reverse, records),
    DeadLetter,
    tallies,
    "reverse",
)


@shared_task(base=RecordTask, route=pay_requests.route)
def charge_orders(bodies: list[bytes]) -> None:
    pay_requests.receive(bodies)


@shared_task(base=RecordTask, route=reverse_requests.route)
def reverse_orders(bodies: list[bytes]) -> None:
    reverse_requests.receive(bodies)
