"""Answering a batch of requests, so that a locked account holds up no other buyer."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial
from operator import itemgetter
from typing import TypeVar

import orjson

from common import tracing
from common.batches import around_locks, locked_rows
from common.databases import PAYMENTS
from common.messaging.inbox import Leftovers
from common.messaging.publisher import publisher
from common.protocol import topology
from common.protocol.records import MoneyRecord, RefundRecord, ResultRecord

RequestT = TypeVar("RequestT", bound=MoneyRecord | RefundRecord)

_locked_accounts = partial(locked_rows, PAYMENTS, "users", "id", "text")


def answer(
    decide: Callable[[Sequence[RequestT]], Sequence[ResultRecord]], requests: Sequence[RequestT]
) -> Leftovers[RequestT]:
    results, blocked = around_locks(decide, requests, itemgetter("userId"), _locked_accounts)
    reply(tracing.carried(requests, results))
    return Leftovers(blocked=blocked)


def reply(results: Sequence[ResultRecord]) -> None:
    """Runs after the commit, and raises unless confirmed, so that the request is acknowledged last."""
    stamp = {"processTime": datetime.now(UTC).isoformat(timespec="milliseconds")}
    if results:
        publisher.publish_records(
            topology.RESULT, [orjson.dumps({**result, **stamp}, default=str) for result in results]
        )
