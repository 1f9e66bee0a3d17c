from argparse import ArgumentParser
from typing import Any

from django.core.management import BaseCommand, call_command


class Command(BaseCommand):
    help = "The same as `serve`. Django's own server is WSGI only, and the API needs an event loop."

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("addrport", nargs="?", default="8000", help="port, or host:port")
        parser.add_argument("--noreload", action="store_true", help="accepted; this server never reloads")

    def handle(self, *args: Any, addrport: str, **options: Any) -> None:
        host, _, port = addrport.rpartition(":")
        call_command("serve", f"--host={host.strip('[]') or '127.0.0.1'}", f"--port={port}")
