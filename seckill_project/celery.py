"""The Celery application that `celery -A seckill_project` finds."""

import gc
import logging
import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from celery import Celery, signals
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import ProgrammingError, connections

from common import currency
from common.databases import ORDERS, PAYMENTS, UNAVAILABLE
from common.messaging.ticks import Tick
from common.postgres.deadline import use_role_deadline
from common.protocol import topology
from common.startup.requirements import require
from payments.providers import provider, takes_cards

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "seckill_project.settings")
os.environ.setdefault("CELERY_SKIP_CHECKS", "1")  # They would load the API and the admin into every worker.


@contextmanager
def exiting_on_wrong_settings() -> Iterator[None]:
    """Celery would print a traceback, or log the error and carry on."""
    try:
        yield
    except ImproperlyConfigured as error:
        sys.exit(str(error))


with exiting_on_wrong_settings():
    settings.INSTALLED_APPS  # noqa: B018  Loads the settings.

app = Celery("seckill", control="common.messaging.control:Control")
app.config_from_object("celeryconfig")


@signals.worker_init.connect
def start_worker(sender: Any, **kwargs: Any) -> None:
    _take_refunds_with_reversals(sender.app.amqp.queues)
    queues = set(sender.app.amqp.queues.consume_from)
    work = {ORDERS: topology.ORDERS_WORK, PAYMENTS: topology.PAYMENTS_WORK}
    databases = tuple(alias for alias, routes in work.items() if queues & {route.queue for route in routes})
    use_role_deadline()
    with exiting_on_wrong_settings():
        require("A worker for these queues", databases=databases, broker=True)
        for alias in databases:
            with suppress(*UNAVAILABLE):  # A worker may start before its database.
                currency.require_unchanged(alias)
        if PAYMENTS in databases and takes_cards():
            provider().check_worker_settings()
            signals.worker_process_init.connect(start_provider_runner)
        if PAYMENTS in databases:
            from payments.cards import switching  # Needs the models, which are not loaded when this module is.

            with suppress(*UNAVAILABLE, ProgrammingError):  # It may also start before `seckill setup` has run.
                switching.require_none_stranded()
    connections.close_all()  # The pool's processes must not inherit them.
    # Each slow tick runs one at a time, so the processes that `-c` asked for are always free for the sale.
    sender.concurrency += sum(
        isinstance(task, Tick) and task.slow and task.route.queue in queues for task in sender.app.tasks.values()
    )
    gc.freeze()  # Children keep sharing the parent's pages, and collections skip them.
    gc.set_threshold(50_000, 10, 10)  # A batch's records would otherwise be scanned again and again.


def _take_refunds_with_reversals(queues: Any) -> None:
    """Whether `-Q` or `-X` chose the queues, neither needs to name that of partial refunds."""
    if topology.REVERSE.queue in queues.consume_from:
        queues.select_add(queues[topology.REFUND.queue])
    elif len(queues.consume_from) > 1:
        queues.deselect([topology.REFUND.queue])


def start_provider_runner(**kwargs: Any) -> None:
    """In each process of the pool, since the parent forks and must have no threads. One of them gets the lease."""
    from payments.cards.runner import Runner  # Needs the models, which are not loaded when this module is.

    Runner(provider()).start()


@signals.setup_logging.connect
def keep_djangos_logging(loglevel: int | None, logfile: str | None, **kwargs: Any) -> None:
    root = logging.getLogger()
    root.setLevel(loglevel or logging.WARNING)
    if logfile:
        handler = logging.FileHandler(logfile)
        handler.setFormatter(root.handlers[0].formatter)
        root.handlers = [handler]
