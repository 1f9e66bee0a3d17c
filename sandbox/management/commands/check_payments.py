import shlex
import shutil
from argparse import ArgumentTypeError
from collections import Counter
from decimal import Decimal
from typing import Any
from urllib.parse import urlsplit

from django.core.management import CommandError, CommandParser
from kombu import Connection
from pydantic import TypeAdapter, ValidationError

from common import currency
from common.messaging import broker
from common.startup.commands import SeckillCommand
from common.values import Price, explain
from sandbox.conformance.orders_side import BrokerInUse, OrdersSide
from sandbox.conformance.run import NAMES, check_service

# The most orders that any duty needs charged at once.
CHARGES_AT_ONCE = 2


class Command(SeckillCommand):
    help = "Play the orders side against a payment service on a test broker, and name each duty it breaks."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--broker", required=True, type=_url, metavar="URL", help="a test broker")
        parser.add_argument("--user", required=True, help="a funded test account; every charge is reversed")
        parser.add_argument("--amount", type=_money, default="0.01", help="of each order (default 0.01)")
        parser.add_argument("--balance", type=_money, help="the account's exact balance, to check how much money moves")
        parser.add_argument("--timeout", type=_seconds, default=10, help="seconds for an answer (default 10)")
        parser.add_argument("--currency", type=currency.parse, help="to put in pay records")
        parser.add_argument(
            "--pay-with", type=_command, default=[], metavar="COMMAND", help="pays the paymentUrl given after it"
        )
        parser.add_argument("--only", nargs="+", choices=NAMES, metavar="DUTY", help=", ".join(NAMES))

    def handle(self, *args: Any, user: str, amount: Decimal, balance: Decimal | None, **options: Any) -> None:
        if balance is not None and balance < CHARGES_AT_ONCE * amount:
            raise CommandError(f"--balance must be at least {CHARGES_AT_ONCE} times --amount.")
        connection = Connection(options["broker"], heartbeat=0, connect_timeout=broker.CONNECT_SECONDS)
        timeout, code = options["timeout"], options["currency"]
        verdicts = []
        try:
            with broker.translating_errors():
                connection.ensure_connection(max_retries=0)
                broker.bound_waits(connection)
                side = OrdersSide(connection, user, amount, balance, timeout, code, options["pay_with"])
                side.listen()
                for verdict in check_service(side, options["only"]):
                    verdicts.append(verdict)
                    detail = f": {verdict.detail}" if verdict.detail else ""
                    self.stdout.write(f"{verdict.outcome:<8}{verdict.duty}{detail}")
                connection.release()
        except BrokerInUse as error:
            raise CommandError(f"Refusing to run: {error}. Use a broker with no orders service.") from error
        except broker.BrokerUnavailable as error:
            raise CommandError(f"--broker: {error}") from error
        finally:
            broker.abandon(connection)

        counts = Counter(verdict.outcome for verdict in verdicts)
        self.stdout.write(f"{counts['ok']} ok, {counts['broken']} broken, {counts['skipped']} skipped")
        if broken := [verdict.duty for verdict in verdicts if verdict.outcome == "broken"]:
            raise CommandError(f"Broken duties: {', '.join(broken)}")


def _url(text: str) -> str:
    # Kombu reads an empty or partial URL as guest@localhost, which nobody chose.
    url = urlsplit(text)
    if url.scheme not in ("amqp", "amqps") or not url.hostname:
        raise ArgumentTypeError("must be amqp://USER:PASSWORD@HOST/VHOST, or amqps://")
    return text


def _command(text: str) -> list[str]:
    words = shlex.split(text)
    if not words or not shutil.which(words[0]):
        raise ArgumentTypeError("must start with a program that can be run")
    return words


def _money(text: str) -> Decimal:
    try:
        return TypeAdapter(Price).validate_python(text)
    except ValidationError as error:
        raise ArgumentTypeError(explain(error)) from None


def _seconds(text: str) -> float:
    if not 0 < float(text) <= 3600:
        raise ArgumentTypeError("must be above 0 and at most 3600")
    return float(text)
