"""Answering a batch of requests, so that a locked account holds up no other buyer."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import TypeVar

import orjson
from django.db import OperationalError

from common import tracing
from common.databases import PAYMENTS, is_lock_timeout, query, transactional
from common.messaging.inbox import Leftovers
from common.messaging.publisher import publisher
from common.protocol import topology
from common.protocol.records import MoneyRecord, ResultRecord

RequestT = TypeVar("RequestT", bound=MoneyRecord)

ACCOUNTS_THAT_ARE_LOCKED = """
    WITH free AS MATERIALIZED (SELECT id FROM users WHERE id = ANY (%(ids)s::text[]) FOR NO KEY UPDATE SKIP LOCKED)
    SELECT id FROM users WHERE id = ANY (%(ids)s::text[]) AND id NOT IN (SELECT id FROM free)
"""


def answer(
    decide: Callable[[Sequence[RequestT]], Sequence[ResultRecord]], requests: Sequence[RequestT]
) -> Leftovers[RequestT]:
    leftovers: Leftovers[RequestT] = Leftovers()
    try:
        results = decide(requests)
    except OperationalError as error:
        if not is_lock_timeout(error):
            raise
        locked = _locked_accounts([request["userId"] for request in requests])
        leftovers.blocked = [request for request in requests if request["userId"] in locked]
        results = decide([request for request in requests if request["userId"] not in locked])
    reply(tracing.carried(requests, results))
    return leftovers


def reply(results: Sequence[ResultRecord]) -> None:
    """Runs after the commit, and raises unless confirmed, so that the request is acknowledged last."""
    stamp = {"processTime": datetime.now(UTC).isoformat(timespec="milliseconds")}
    if results:
        publisher.publish_records(
            topology.RESULT, [orjson.dumps({**result, **stamp}, default=str) for result in results]
        )


@transactional(PAYMENTS)
def _locked_accounts(user_ids: list[str]) -> set[str]:
    return {user_id for (user_id,) in query(PAYMENTS, ACCOUNTS_THAT_ARE_LOCKED, ids=user_ids)}
