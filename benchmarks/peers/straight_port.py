"""The baseline: the same design with a transaction and a Celery task per order at each hop."""

import secrets
import socket
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import psycopg

from benchmarks.peers.processes import Processes

PRICE = Decimal("9.90")
BALANCE = Decimal("100.00")
PAID = 1


@dataclass(frozen=True)
class Tuning:
    """The best of a search on two cores, over 1 or 2 of each worker and 1 to 4 web threads.

    Intake and settlement queue for the same item row, so more of either gains nothing.
    """

    web_workers: int = 1
    web_threads: int = 2
    payment_workers: int = 1
    result_workers: int = 1


@dataclass(frozen=True)
class StraightPort:
    url: str
    service_key: str
    _units: int
    _orders: psycopg.Connection[Any]
    _payments: psycopg.Connection[Any]

    def accepted(self) -> int:
        return int(_row(self._orders, "SELECT count(*) FROM port_order")[0])

    def paid(self) -> int:
        return int(_row(self._orders, "SELECT count(*) FROM port_order WHERE status = %s", PAID)[0])

    def paid_at(self) -> dict[str, float]:
        """By buyer, in Unix time."""
        return dict(self._orders.execute("SELECT user_id, extract(epoch FROM paid_at)::float8 FROM port_order"))

    def check(self) -> None:
        """Raise unless stock and money balance. Call it once every accepted order is paid."""
        accepted = self.accepted()
        stock, frozen, sold = _row(self._orders, "SELECT stock, frozen_stock, sold FROM port_goods")
        charges, charged = _row(self._payments, "SELECT count(*), coalesce(sum(amount), 0) FROM port_pay WHERE charged")
        (spent,) = _row(self._payments, "SELECT sum(%s - balance) FROM port_account", BALANCE)
        found_and_expected = {
            "paid orders": (self.paid(), accepted),
            "stock": (stock, self._units - accepted),
            "frozen units": (frozen, 0),
            "sold units": (sold, accepted),
            "charges": (charges, accepted),
            "money charged": (charged, accepted * PRICE),
            "money gone from accounts": (spent, accepted * PRICE),
        }
        wrong = [f"{name} {a}, expected {b}" for name, (a, b) in found_and_expected.items() if a != b]
        if wrong:
            raise RuntimeError("The straight port does not balance: " + "; ".join(wrong))


@contextmanager
def running(env: Mapping[str, str], buyers: int, tuning: Tuning | None = None) -> Iterator[StraightPort]:
    """Sell item 1 to buyers b0 to b<buyers>, one unit each, on the empty databases and broker in `env`."""
    key, port, units = secrets.token_urlsafe(), _free_port(), buyers + 1
    settings = {"DJANGO_SETTINGS_MODULE": "port.settings", "PORT_SERVICE_KEY": key}
    with (
        psycopg.connect(env["SECKILL_ORDERS_DATABASE_URL"], autocommit=True) as orders,
        psycopg.connect(env["SECKILL_PAYMENTS_DATABASE_URL"], autocommit=True) as payments,
        Processes({**env, **settings}) as processes,
    ):
        processes.run("port.install", str(units), str(PRICE), str(BALANCE))
        _start(processes, port, tuning or Tuning())
        yield StraightPort(f"http://127.0.0.1:{port}", key, units, orders, payments)


def _start(processes: Processes, port: int, tuning: Tuning) -> None:
    processes.start(
        "granian",
        *("--interface", "wsgi", "--host", "127.0.0.1", "--port", str(port), "--no-ws"),
        *("--workers", str(tuning.web_workers), "--blocking-threads", str(tuning.web_threads)),
        *("--backpressure", "4096", "--backlog", "4096", "port.wsgi:application"),
    )
    workers = {"port.outbox": 1, "port.pay": tuning.payment_workers, "port.result": tuning.result_workers}
    for queue, count in workers.items():
        processes.start(
            "celery",
            *("--app", "port.app", "worker", "--queues", queue, "--hostname", queue),
            *("--concurrency", str(count), "--without-gossip", "--without-mingle", "--without-heartbeat"),
            *(["--beat"] if queue == "port.outbox" else []),
        )
    processes.wait_until(
        lambda: processes.log().count("port: ready") >= len(workers) + tuning.web_workers,
        "the straight port to start",
    )


def _row(connection: psycopg.Connection[Any], query: Any, *parameters: object) -> Any:
    return connection.execute(query, parameters).fetchone()


def _free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])
