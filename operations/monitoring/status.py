"""Gathering the facts. A server that is down or silent becomes one of them, after a short wait."""

from collections.abc import Callable
from typing import TypeVar

from django.conf import settings
from django.db import Error

from common.databases import ORDERS, PAYMENTS, is_configured
from common.messaging.broker import BrokerUnavailable
from common.postgres.deadline import answer_deadline
from common.startup.logs import without_secrets
from operations.monitoring import diagnosis, periodic, standbys
from operations.monitoring.broker_facts import broker_facts
from operations.monitoring.database_facts import orders_facts, payments_facts
from operations.monitoring.facts import ANSWER_SECONDS, Facts, ServiceFacts, Status
from operations.monitoring.readiness import replication_of, why_not_writable
from payments.cards.facts import provider_facts

T = TypeVar("T")
Service = TypeVar("Service", bound=ServiceFacts)


def gather() -> Status:
    unreachable: dict[str, str] = {}
    not_configured: list[str] = []

    def ask(server: str, configured: bool, read: Callable[[], T]) -> T | None:
        if not configured:
            not_configured.append(server)
            return None
        try:
            with answer_deadline(ANSWER_SECONDS):
                return read()
        except (Error, BrokerUnavailable) as error:
            unreachable[server] = _in_one_line(error)
            return None

    orders = ask("orders", is_configured(ORDERS), lambda: _probed(ORDERS, orders_facts))
    payments = ask("payments", is_configured(PAYMENTS), lambda: _probed(PAYMENTS, payments_facts))
    provider = ask("payments", True, provider_facts) if payments else None
    # Ticks travel through the broker, so while they arrive it has no alarm.
    suspect = orders is not None and periodic.have_stalled(orders)
    broker = ask("broker", bool(settings.BROKER_URLS), lambda: broker_facts(look_for_alarm=suspect))
    facts = Facts(
        orders=orders,
        payments=payments,
        broker=broker,
        unreachable=unreachable,
        not_configured=not_configured,
        provider=provider,
    )
    problems = diagnosis.problems_in(facts)
    return Status(**dict(facts), healthy=not problems, problems=problems, notes=list(diagnosis.notes_on(facts)))


def _probed(alias: str, read: Callable[[], Service]) -> Service:
    """With the probes of `/readyz`, so that the two agree."""
    facts = read().model_copy(update={"unwritable": why_not_writable(alias), "replication": replication_of(alias)})
    return facts.model_copy(update={"expected_standbys": standbys.expected(alias, facts)})


def _in_one_line(error: Exception) -> str:
    first_line = str(error).partition("\n")[0].removeprefix("the broker is unavailable: ")
    return without_secrets(first_line or type(error).__name__)
