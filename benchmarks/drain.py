"""Records a second from a full outbox into a quorum queue, with confirms."""

import kombu

from benchmarks.peers import outboxes
from benchmarks.sales import Unsound, namespace, sale, wait_until
from benchmarks.throughput import Figures
from sandbox.embedded.servers import Servers

PEER_RECORDS = {"django-celery-outbox": 8000, "django-jaiminho": 2500}  # About five seconds of each.

FILL_OUTBOX = """
    INSERT INTO local_message (message_id, business_key, business_type, content)
    SELECT sn || ':pay:1', sn, 'pay', jsonb_build_object(
        'orderSn', sn, 'userId', 'b' || n, 'amount', '9.90', 'timestamp', 1800000000000, 'attempt', 1)
    FROM (SELECT n, uuidv7() AS sn FROM generate_series(1, %(records)s) AS n) AS numbered
"""
ANY_UNSENT = "SELECT id FROM local_message WHERE status IN (0, 4) ORDER BY next_retry_time DESC LIMIT 1"
SENT_AND_SPAN = """
    SELECT count(*), extract(epoch FROM max(updated_time) - min(sent_time))::float8 FROM local_message WHERE status = 1
"""


def drain_rate(servers: Servers, records: int, records_per_message: int) -> Figures:
    settings = {"SECKILL_RECORDS_PER_MESSAGE": str(records_per_message)}
    with sale(servers, settings, roles=["outbox", "outbox", "beat"]) as running:
        running.stack.start()
        running.orders.execute(FILL_OUTBOX, {"records": records})
        wait_until(lambda: running.row(ANY_UNSENT) is None, "the outbox to drain")
        sent, span = running.row(SENT_AND_SPAN)
        with kombu.Connection(running.stack.env["SECKILL_BROKER_URL"]) as broker:
            depth = broker.default_channel.queue_declare("order.pay.queue", passive=True).message_count
        if sent != records or not records // records_per_message <= depth <= records:
            raise Unsound(f"{records} records became {sent} sent rows and {depth} messages.")
    return {"records/s": records / span}


def peer_drain_rate(servers: Servers, peer: str) -> Figures:
    with namespace(servers) as env:
        return {"records/s": outboxes.drain_rate(peer, env, PEER_RECORDS[peer])}
