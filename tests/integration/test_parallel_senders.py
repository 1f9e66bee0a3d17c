from concurrent.futures import ThreadPoolExecutor

from django.db import connections

from orders.models import LocalMessage, MessageStatus
from orders.outbox import sender
from orders.taking.intake import place_orders
from tests.integration import by_hand
from tests.integration.by_hand import order_for


def test_parallel_senders_claim_each_message_once_and_never_keep_each_other_from_marking(databases, settings):
    settings.RECORDS_PER_MESSAGE = 1
    by_hand.item(stock=4000)
    place_orders([order_for(1, f"u{n}") for n in range(4000)])

    def send_all(_):
        ids = []
        while claimed := sender.claim_due(limit=100):
            sender.mark_sent(claimed)
            ids += [message.id for message in claimed]
        connections.close_all()
        return ids

    with ThreadPoolExecutor(4) as senders:
        ids = [id for share in senders.map(send_all, range(4)) for id in share]

    assert len(ids) == len(set(ids)) == 4000
    assert not LocalMessage.objects.exclude(status=MessageStatus.SENT).exists()
