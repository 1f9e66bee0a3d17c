"""A broker that is wiped at each step of a partial refund."""

from decimal import Decimal

from common.protocol import topology
from operations.audit import audit
from orders import tasks
from orders.models import Refund
from orders.outbox import sender
from payments.tasks import refund_requests
from tests.faults.rig import records_in
from tests.faults.selling import open_shop, place
from tests.harness import wait_until
from tests.integration import by_hand


def test_a_refund_and_its_events_arrive_although_the_broker_loses_each_once(in_process, settings):
    def send_all():
        wait_until(lambda: sender.send_due() == 0)

    def wipe_and_recover():
        with in_process.channel() as channel:
            for route in (topology.REFUND, topology.RESULT, topology.EVENTS):
                channel.queue_delete(route.queue)
        topology.declare()
        by_hand.give_up_waiting_for_replies()
        tasks.compensate.run()
        send_all()

    def let_payments_answer():
        [request] = in_process.take(topology.REFUND.queue)
        refund_requests.receive([request])

    open_shop()
    [order_sn] = place()
    by_hand.run_until_quiet()
    settings.ORDER_EVENTS = True
    topology.declare()
    tasks.compensate.run()
    by_hand.adjust(order_sn, "4.00")
    send_all()

    wipe_and_recover()  # The request is lost.
    let_payments_answer()
    wipe_and_recover()  # The money has moved, and the report is lost.
    let_payments_answer()
    tasks.results.receive(in_process.take(topology.RESULT.queue))
    send_all()
    wipe_and_recover()  # The events are lost.

    events = sorted(records_in(in_process.take(topology.EVENTS.queue)), key=lambda event: event["version"])
    assert [event["adjustments"][0]["refundStatus"] for event in events] == ["pending", "succeeded"]
    assert events[-1]["order"] == by_hand.order(order_sn)
    assert (Refund.objects.get().status, Decimal(by_hand.balance("rich"))) == ("succeeded", 999_994)
    assert audit().findings == []
