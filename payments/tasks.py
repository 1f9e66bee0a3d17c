from collections.abc import Sequence
from datetime import UTC, datetime

import orjson
from celery import shared_task

from common.messaging import topology
from common.messaging.consumer import RecordTask
from common.messaging.inbox import Inbox
from common.messaging.publisher import publisher
from common.messaging.records import PayRecord, Reader, ResultRecord, ReverseRecord
from payments import charging, reversing
from payments.models import DeadLetter, tallies


def reply(results: Sequence[ResultRecord]) -> None:
    """Runs after the commit, and raises unless confirmed, so that the request is acknowledged last."""
    stamp = {"processTime": datetime.now(UTC).isoformat(timespec="milliseconds")}
    publisher.publish_records(topology.RESULT, [orjson.dumps({**result, **stamp}) for result in results])


pay_requests = Inbox(
    topology.PAY,
    Reader(PayRecord),
    lambda records: reply(charging.charge(records)),
    DeadLetter,
    tallies,
    "charge",
)
reverse_requests = Inbox(
    topology.REVERSE,
    Reader(ReverseRecord),
    lambda records: reply(reversing.reverse(records)),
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
