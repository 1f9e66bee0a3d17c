"""Prometheus metrics. They come from the databases and the broker, so every web process gives the same totals."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import SimpleNamespace
from typing import Any

from django.conf import settings
from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric, SummaryMetricFamily

from operations.monitoring.alerts import ALL_CLEAR
from operations.monitoring.diagnosis import SERVERS
from operations.monitoring.facts import BrokerFacts, Item, OrdersFacts, Status, Work

STAGES = {
    "orders": ("intake", "send", "settle", "close", "compensate", "sweep", "retention", "enter", "serve"),
    "payments": ("charge", "reverse", "refund"),
}
CONSUMING_STAGES = ("charge", "reverse", "refund", "settle", "close")
OUTCOMES = ("placed", "awaiting_buyer", "paid", "pay_failed", "closed", "refunded")
ENTRY_OUTCOMES = ("made", "served", "passed", "cancelled", "ended")


def exposition(status: Status) -> bytes:
    return generate_latest(SimpleNamespace(collect=partial(_metrics, status)))


def _metrics(status: Status) -> Iterator[Metric]:
    """What cannot be read is left out. A zero would pass for a counter's reset, or for an empty queue."""
    yield _gauge("build_info", "1, with the version of the web process that answers.", "version", {status.version: 1})
    up = {server: server not in status.unreachable for server in SERVERS if server not in status.not_configured}
    yield _gauge("server_up", "Whether the server answered.", "server", up)
    problems = dict.fromkeys(ALL_CLEAR, 0) | {problem.name: 1 for problem in status.problems}
    yield _gauge("problem", "1 for each problem that `seckill status` names.", "name", problems)
    yield _single("reply_timeout_seconds", "The age from which a message is late.", settings.REPLY_TIMEOUT_SECONDS)
    services = status.services
    letters = {name: facts.dead_letters for name, facts in services.items()}
    yield _gauge("dead_letters", "Open dead letters.", "service", letters)
    standbys = {name: facts.replication.standbys for name, facts in services.items()}
    yield _gauge("standbys", "Standbys that are connected to the service's database.", "service", standbys)
    stages = {stage: facts for name, facts in services.items() for stage in STAGES[name]}
    yield from _stage_metrics({stage: facts.of(stage) for stage, facts in stages.items()})
    retried = {s: facts.of(f"{s}.retried").count for s, facts in stages.items() if s in CONSUMING_STAGES}
    yield _counter("stage_retried_records", "Records put back after a passing fault.", "stage", retried)
    if status.orders:
        yield from _orders_metrics(status.orders)
    if status.provider:
        yield _gauge("provider_calls_waiting", "Due calls to the payment provider.", "call", status.provider.waiting)
    if status.broker:
        yield from _broker_metrics(status.broker)


def _stage_metrics(work: Mapping[str, Work]) -> Iterator[Metric]:
    yield _counter("stage_records", "Records handled.", "stage", {stage: done.count for stage, done in work.items()})
    batches = SummaryMetricFamily("seckill_stage_batch_seconds", "Time spent handling batches.", labels=["stage"])
    for stage, done in work.items():
        batches.add_metric([stage], done.batches, done.seconds)
    yield batches
    idle = {stage: done.idle_seconds for stage, done in work.items() if done.idle_seconds is not None}
    yield _gauge("stage_idle_seconds", "Time since the stage last ran.", "stage", idle)


def _orders_metrics(orders: OrdersFacts) -> Iterator[Metric]:
    outcomes = {outcome: orders.of(f"orders.{outcome}").count for outcome in OUTCOMES}
    yield _counter("orders", "Orders that were placed, or reached a status.", "outcome", outcomes)
    sends = {"confirmed": orders.of("send").count + orders.of("compensate").count}
    yield _counter("sends", "Messages published.", "result", sends | {"failed": orders.of("send.failed").count})
    open_messages = {name: count for name, count in orders.messages.items() if name not in ("succeeded", "failed")}
    yield _gauge("messages", "Unfinished messages in the outbox; each step's count is capped.", "status", open_messages)
    ages = {"unsent": orders.unsent.oldest_seconds or 0, "unanswered": orders.unanswered.oldest_seconds or 0}
    yield _gauge("oldest_message_age_seconds", "Age of the oldest waiting message, or 0.", "step", ages)
    if settling := orders.settling:
        times = {"50": settling.median_seconds, "95": settling.p95_seconds}
        yield _gauge("time_to_settle_seconds", "From placed to paid, over the latest payments.", "percentile", times)
        yield _single("time_to_settle_age_seconds", "Time since those payments.", settling.age_seconds)
    yield _single("orders_at_checkout", "Orders that wait for their buyer.", orders.at_checkout)
    yield _single("failed_refunds", "Orders whose refund has failed.", orders.failed_refunds)
    entries = {outcome: orders.of(f"entries.{outcome}").count for outcome in ENTRY_OUTCOMES}
    yield _counter("entries", "Entries that were made, or left their line.", "outcome", entries)
    yield _single("webhooks_waiting", "Events not yet delivered.", orders.webhooks.waiting)
    yield _single("oldest_webhook_age_seconds", "Age of the oldest of them, or 0.", orders.webhooks.oldest_seconds or 0)
    yield from _item_metrics(orders.items)
    if audit := orders.audit:
        yield _single("audit_findings", "Discrepancies in the latest audit.", audit.finding_count)
        yield _single("audit_age_seconds", "Time since the latest audit.", audit.age_seconds)


def _item_metrics(items: list[Item]) -> Iterator[Metric]:
    units = GaugeMetricFamily("seckill_item_units", "Units of the busiest items.", labels=["item", "state"])
    refusals = CounterMetricFamily("seckill_item_refusals", "Requests that they refused.", labels=["item", "code"])
    for item in items:
        for state, count in (("stock", item.stock), ("frozen", item.frozen_stock), ("sold", item.sold)):
            units.add_metric([str(item.id), state], count)
        for code, count in item.refusals.items():
            refusals.add_metric([str(item.id), code], count)
    yield from (units, refusals)
    yield _gauge("item_waiting", "Entries in their lines.", "item", {str(item.id): item.waiting for item in items})
    sold_out = {str(item.id): item.sold_out_at.timestamp() for item in items if item.sold_out_at}
    yield _gauge("item_sold_out_timestamp_seconds", "When each first sold out.", "item", sold_out)


def _broker_metrics(broker: BrokerFacts) -> Iterator[Metric]:
    queues = {name: queue for name, queue in broker.queues.items() if queue}
    ready = {name: queue.ready for name, queue in queues.items()}
    yield _gauge("queue_messages", "Messages that no consumer holds yet. One may carry many records.", "queue", ready)
    yield _gauge("queue_consumers", "Consumers.", "queue", {name: queue.consumers for name, queue in queues.items()})


def _single(name: str, text: str, value: float) -> Metric:
    return GaugeMetricFamily(f"seckill_{name}", text, value)


def _labelled(kind: Callable[..., Any], name: str, text: str, label: str, values: Mapping[str, float]) -> Any:
    family = kind(f"seckill_{name}", text, labels=[label])
    for each, value in values.items():
        family.add_metric([each], value)
    return family


_gauge = partial(_labelled, GaugeMetricFamily)
_counter = partial(_labelled, CounterMetricFamily)
