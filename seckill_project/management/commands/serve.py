from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core.management import CommandError, CommandParser
from django.db import connections

from common import currency
from common.databases import ORDERS, UNAVAILABLE
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from payments import notifications
from seckill_project.serving import serve


class Command(SeckillCommand):
    help = "Serve the API and the admin."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--workers", type=int, default=1, help="web processes")

    def handle(self, *args: Any, host: str, port: int, workers: int, **options: Any) -> None:
        require("The web server", databases=(ORDERS,), keys=True)
        if workers < 1 or not 0 < port < 65536:
            raise CommandError("--workers must be at least 1, and --port from 1 to 65535.")
        notifications.prepare()
        with suppress(*UNAVAILABLE):  # The web server may start before its database.
            currency.require_unchanged(ORDERS)
        connections.close_all()
        self.say(f"Serving on http://{host}:{port}")
        serve("seckill_project.asgi:application", host, port, workers, idle_seconds=settings.IDLE_CONNECTION_SECONDS)
