"""The recipe in docs/contributing.md, with its own code."""

import re
from pathlib import Path

import pytest
from django.db.models.functions import Now

from common.databases import ORDERS, transactional
from common.messaging.outbox.models import message_id
from common.messaging.routes import QueueRoute
from orders.models import LocalMessage, MessageStatus
from orders.outbox import compensator, kinds, outbox, sender, writing
from tests.faults.rig import records_in
from tests.faults.selling import message, open_shop, place


@pytest.fixture
def invoice(in_process, monkeypatch):
    monkeypatch.setattr(outbox, "kinds", dict(outbox.kinds))
    page = (Path(__file__).parents[2] / "docs/contributing.md").read_text()
    names = {"QueueRoute": QueueRoute, **vars(kinds)}
    for block in re.findall(r"```python\n(.*?)```", page, re.DOTALL):
        exec(
            "\n".join(line.removeprefix("   ") for line in block.splitlines()).replace("topology.INVOICE", "INVOICE"),
            names,
        )
    open_shop()
    yield names["INVOICE"]
    with in_process.channel() as channel:
        channel.queue_delete(names["INVOICE"].route.queue)


def test_a_request_of_a_new_kind_is_resent_until_its_reply_comes(in_process, invoice):
    [order_sn] = place()
    transactional(ORDERS)(writing.write)(invoice, [order_sn])
    while sender.send_due():
        pass
    [request] = records_in(in_process.take(invoice.route.queue))  # Its reply is lost.
    assert request == {"orderSn": order_sn, "userId": "rich", "amount": "10.00"}
    assert message(order_sn, "invoice:1").status == MessageStatus.SENT

    LocalMessage.objects.filter(business_type="invoice").update(next_retry_time=Now())
    with in_process.channel() as channel:
        for route in (invoice.route, invoice.reply):
            channel.basic_consume(route.queue, no_ack=True, callback=lambda delivery: resent.append(delivery.body))
        resent = []
        assert compensator.resend_unanswered() == 1
        channel.connection.drain_events(timeout=30)
    assert records_in(resent) == [request]

    transactional(ORDERS)(outbox.finish)(invoice, {message_id(order_sn, invoice, 1): None})
    assert message(order_sn, "invoice:1").status == MessageStatus.SUCCEEDED
