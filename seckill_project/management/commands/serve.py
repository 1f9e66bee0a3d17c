from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, CommandError

from common.databases import ORDERS
from common.requirements import require
from seckill_project.serving import serve


class Command(BaseCommand):
    help = "Serve the API and the admin."
    requires_system_checks = []

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("--host", default="127.0.0.1")
        parser.add_argument("--port", type=int, default=8000)
        parser.add_argument("--workers", type=int, default=1, help="web processes")

    def handle(self, *args: Any, host: str, port: int, workers: int, **options: Any) -> None:
        require("The web server", databases=(ORDERS,), keys=True)
        if workers < 1 or not 0 < port < 65536:
            raise CommandError("--workers must be at least 1, and --port from 1 to 65535.")
        self.stdout.write(f"Serving on http://{host}:{port}")
        self.stdout.flush()
        serve("seckill_project.asgi:application", host, port, workers)
