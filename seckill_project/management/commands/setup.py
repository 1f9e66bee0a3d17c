from typing import Any

from django.core.management import call_command

from common import currency
from common.databases import ORDERS, URL_SETTINGS, is_configured
from common.protocol import topology
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from orders.outbox import lost_events
from seckill_project import schedule


class Command(SeckillCommand):
    help = "Migrate both databases, declare the topology and install the beat schedule. Safe to repeat."

    def handle(self, *args: Any, **options: Any) -> None:
        require("Setup", broker=True)
        for alias, setting in URL_SETTINGS.items():
            if is_configured(alias):
                call_command("migrate", database=alias, interactive=False, verbosity=0, skip_checks=True)
                currency.record(alias)
                self.stdout.write(f"Migrated the database of {setting}.")
            else:
                self.stdout.write(f"Skipped a database: {setting} is not set.")
        topology.declare()
        self.stdout.write("Declared the exchanges and queues.")
        if is_configured(ORDERS):
            lost_events.check()
            schedule.install()
            self.stdout.write("Installed the beat schedule.")
