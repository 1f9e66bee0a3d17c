"""The real roles, with a shop's event receiver and its OTLP collector."""

import secrets
from concurrent.futures import ThreadPoolExecutor

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.proto.trace.v1.trace_pb2 import Span

from common.protocol import topology
from sandbox.embedded.ports import is_free
from tests.faults.rig import records_in
from tests.harness import wait_until
from tests.listeners import EventReceiver, Listener

CALLERS_SPAN = "00f067aa0ba902b7"
REQUEST, STAGES = "POST /api/orders", ("intake", "send", "charge", "settle")


class Collector(Listener):
    def __init__(self):
        super().__init__()
        self.spans = []  # Each with the name of the service that sent it.

    def receive(self, headers, body):
        for sender in ExportTraceServiceRequest.FromString(body).resource_spans:
            service = attributes(sender.resource)["service.name"]
            self.spans += [(span, service) for scope in sender.scope_spans for span in scope.spans]
        return 204

    def trace(self, trace_id):
        return {span.name: (span, service) for span, service in self.spans if span.trace_id.hex() == trace_id}


def attributes(owner):
    return {pair.key: pair.value.string_value or pair.value.int_value for pair in owner.attributes}


@pytest.fixture(scope="module")
def collector():
    with Collector() as listening:
        yield listening


@pytest.fixture(scope="module")
def receiver():
    with EventReceiver() as listening:
        yield listening


@pytest.fixture(scope="module")
def shop(module_system, collector, receiver):
    system = module_system(
        webhook_url=receiver.url,
        webhook_secret=receiver.secret,
        order_events=True,
        reply_timeout_seconds=2,
        buyer_requests_per_second=0,
        time_zone="Asia/Tokyo",
        OTEL_EXPORTER_OTLP_ENDPOINT=collector.origin,
        OTEL_TRACES_SAMPLER="parentbased_always_off",
        OTEL_BSP_SCHEDULE_DELAY=100,
        role_env={role: {"OTEL_SERVICE_NAME": role} for role in ("outbox", "payments", "orders")},
    )
    system.put_item(stock=2000, price="1.00")
    system.top_up("ann", "2000.00")
    return system


def place(shop, traceparent=None):
    headers = {"traceparent": traceparent} if traceparent else {}
    answer = shop.api.post("/api/orders", json={"goodsId": 1, "userId": "ann"}, headers=headers)
    return answer.raise_for_status().json()["orderSn"]


def test_a_sampled_order_is_one_trace_across_the_processes(shop, collector):
    sampled, unsampled = secrets.token_hex(16), secrets.token_hex(16)
    parents = [f"00-{sampled}-{CALLERS_SPAN}-01", f"00-{unsampled}-{CALLERS_SPAN}-00", "malformed", *[None] * 7]
    shop.api.get("/readyz", headers={"traceparent": parents[0]}).raise_for_status()  # A probe is no part of it.
    with ThreadPoolExecutor(10) as pool:
        order_sns = list(pool.map(lambda parent: place(shop, parent), parents))
    for order_sn in order_sns:
        shop.wait_for_status(order_sn, "paid")
    wait_until(lambda: collector.trace(sampled).keys() == {REQUEST, *STAGES})

    trace = collector.trace(sampled)
    assert [trace[name][1] for name in (REQUEST, *STAGES)] == ["seckill", "seckill", "outbox", "payments", "orders"]
    request, _ = trace[REQUEST]
    assert (request.parent_span_id.hex(), request.kind) == (CALLERS_SPAN, Span.SPAN_KIND_SERVER)
    assert attributes(request)["http.response.status_code"] == 202
    for stage in STAGES:
        span, _ = trace[stage]
        assert span.parent_span_id == request.span_id
        assert attributes(span) == ({} if stage == "intake" else {"seckill.order_sn": order_sns[0]})
        [link] = span.links
        [(batch, _)] = wait_until(lambda link=link: collector.trace(link.trace_id.hex()).values())
        assert (batch.name, batch.span_id) == (f"{stage} batch", link.span_id)
        assert attributes(batch)["messaging.batch.message_count"] >= 1
    assert {span.trace_id.hex() for span, _ in collector.spans if not span.name.endswith(" batch")} == {sampled}


def test_the_api_and_events_stay_in_utc_in_another_time_zone(shop, receiver):
    order = shop.wait_for_status(place(shop), "paid")
    [event] = wait_until(lambda: [e for e in receiver.events if e["order"]["orderSn"] == order["orderSn"]])
    assert event["order"] == order
    assert order["paidAt"].endswith("+00:00")


def test_orders_a_refund_and_all_their_events_arrive_though_the_receiver_fails_and_the_broker_is_wiped(shop, receiver):
    def none_left(rows):
        wait_until(lambda: shop.value("orders", f"SELECT count(*) FROM {rows}") == 0, timeout=120, interval=0.2)

    receiver.status_for = lambda event: 500
    calls_before = len(receiver.calls)
    adjusted = shop.wait_for_status(place(shop), "paid")["orderSn"]
    shop.stack["payments"].kill()
    answer = shop.api.post(
        f"/api/orders/{adjusted}/adjustments", json={"refund": "0.40"}, headers={"Idempotency-Key": "k"}
    )
    assert answer.status_code == 202
    with ThreadPoolExecutor(8) as pool:
        order_sns = set(pool.map(lambda _: place(shop), range(100)))
    wait_until(lambda: len(receiver.calls) > calls_before)
    none_left("local_message WHERE status IN (0, 4)")  # The broker has confirmed all that it is about to lose.
    assert shop.depth(topology.REFUND.queue)
    assert shop.depth(topology.EVENTS.queue)
    shop.servers.broker.wipe()
    topology.declare()  # Of the test process's own virtual host, which later tests need.
    shop.stack["payments"].start()

    # The receiver is still failing, and holds up no order and no message.
    none_left("orders WHERE paid_at IS NULL")
    none_left("local_message WHERE status <> 2")
    receiver.status_for = lambda event: 200
    wait_until(lambda: not shop.sql("orders", "UPDATE webhook SET next_try_at = now() WHERE status = 0 RETURNING id"))
    assert order_sns <= {event["order"]["orderSn"] for event in receiver.events if event["type"] == "order.paid"}

    posted, queued = {event["eventId"]: event for event in receiver.events}, {}

    def all_are_queued():
        queued.update({event["eventId"]: event for event in records_in(shop.take(topology.EVENTS.queue))})
        return queued == posted

    wait_until(all_are_queued)
    story = sorted((e for e in queued.values() if e["order"]["orderSn"] == adjusted), key=lambda e: e["version"])
    assert [event["version"] for event in story] == list(range(2, len(story) + 2))
    assert story[-1]["order"] == shop.order(adjusted)
    assert story[-1]["order"]["netAmount"] == "0.60"
    shop.assert_balanced()


def test_a_role_that_stops_sends_the_spans_it_holds(shop, collector):
    held = []
    for role in "web", "payments":
        shop.stack[role].stop()
        held.append(shop.stack.add(role, env={"OTEL_BSP_SCHEDULE_DELAY": "600000"}))
    url, trace_id = shop.stack.urls[-1], secrets.token_hex(16)
    shop.api.base_url = url
    held[0].wait_until(lambda: not is_free(shop.api.base_url.port))
    shop.wait_for_status(place(shop, f"00-{trace_id}-{CALLERS_SPAN}-01"), "paid")
    assert not collector.trace(trace_id).keys() & {REQUEST, "charge"}
    for process in held:
        process.stop()
    wait_until(lambda: collector.trace(trace_id).keys() == {REQUEST, *STAGES})
