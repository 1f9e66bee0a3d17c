"""Requests that payments has stored, and that wait their turn at the provider. They are neither lost nor late."""

from collections.abc import Sequence

from django.conf import settings

from common.databases import ORDERS, as_json, query
from common.messaging.outbox.models import UNANSWERED, MessageStatus
from common.protocol.records import ResultRecord
from orders.outbox.kinds import EXPIRE, PAY, REVERSE, WAITS_FOR_FIRST_ANSWER, own_rows

REMARK = "waits its turn at the provider"
WAITS_ITS_TURN = f"status = {MessageStatus.SENT} AND last_error = '{REMARK}' AND next_retry_time > now()"

# The request stays open, so an answer that is lost later is still asked for again.
PUT_OFF = f"""
    WITH noticed AS (
        SELECT m.id, max(coalesce(n."waitSeconds", 0)) AS seconds
        FROM jsonb_to_recordset(%(notices)s) AS n ("orderSn" text, attempt int, "waitSeconds" int), LATERAL (
            SELECT id FROM {own_rows('n."orderSn"')}
                AND CASE WHEN n.attempt IS NULL THEN business_type IN ('{PAY}', '{EXPIRE}', '{REVERSE}')
                    ELSE message_id = n."orderSn" || ':{PAY}:' || n.attempt END
            UNION ALL SELECT shared_message_id FROM orders AS o
            WHERE order_sn = n."orderSn"::uuid AND {WAITS_FOR_FIRST_ANSWER}
        ) AS m GROUP BY m.id
    )
    UPDATE local_message AS m SET status = {MessageStatus.SENT}, last_error = '{REMARK}',
        next_retry_time = greatest(next_retry_time, now() + (seconds + %(timeout)s) * interval '1 second')
    FROM noticed WHERE m.id = noticed.id AND m.id = ANY (ARRAY(SELECT id FROM noticed)) AND m.status + 0 IN {UNANSWERED}
"""


def put_off_resending(notices: Sequence[ResultRecord]) -> None:
    """Until the reply timeout after the next result is due. A notice without `attempt` is for all three kinds."""
    query(ORDERS, PUT_OFF, notices=as_json(notices), timeout=settings.REPLY_TIMEOUT_SECONDS)
