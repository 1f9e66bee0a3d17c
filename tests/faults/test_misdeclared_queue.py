from common.protocol.topology import EVENTS, PAY, REVERSE
from orders.models import LocalMessage, MessageStatus
from orders.outbox import sender
from orders.settling import changes
from tests.integration import by_hand


def test_an_events_queue_with_other_arguments_holds_up_no_charge_or_refund(in_process, settings):
    settings.ORDER_EVENTS = True
    by_hand.item()
    refunded = by_hand.place()
    by_hand.deliver("result", {"orderSn": refunded, "status": 0})
    changes.refund([refunded])
    by_hand.place()
    with in_process.channel() as channel:
        channel.queue_delete(EVENTS.queue)
        channel.queue_declare(EVENTS.queue, durable=True, auto_delete=False)
        try:
            assert sender.send_due() == 2
        finally:
            channel.queue_delete(EVENTS.queue)

    assert (len(in_process.take(PAY.queue)), len(in_process.take(REVERSE.queue))) == (1, 1)
    assert LocalMessage.objects.get(business_key=refunded, content__type="order.paid").status == MessageStatus.PENDING
