"""Fills a peer's outbox through its public API: `python -m relays.fill PEER RECORDS RELAYS`."""

import sys
import time
import uuid

import django
from django.core.management import call_command
from django.db import transaction
from jaiminho.send import save_to_outbox_stream


def fill(peer: str, records: int, relays: int) -> None:
    from relays.publishing import QUEUE, app, publish

    call_command("migrate", verbosity=0, skip_checks=True)
    with app.connection_for_write() as connection:
        QUEUE.declare(channel=connection.default_channel)
    with transaction.atomic():
        for n in range(records):
            record = {
                "orderSn": str(uuid.uuid4()),
                "userId": f"b{n}",
                "amount": "9.90",
                "timestamp": time.time_ns() // 1_000_000,
                "attempt": 1,
            }
            if peer == "django-jaiminho":
                # A stream for each relay, so that they never compete for a row.
                save_to_outbox_stream(str(n % relays))(publish)(record)
            else:
                app.send_task("charge", args=(record,))


if __name__ == "__main__":
    django.setup()
    fill(sys.argv[1], int(sys.argv[2]), int(sys.argv[3]))
