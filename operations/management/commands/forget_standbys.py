from typing import Any

from common.databases import ORDERS, PAYMENTS, is_configured
from common.startup.commands import SeckillCommand
from common.startup.requirements import require
from operations.monitoring import standbys
from operations.monitoring.readiness import replication_of


class Command(SeckillCommand):
    help = "Say that the standbys which are away are gone on purpose, so that they are no longer a problem."

    def handle(self, *args: Any, **options: Any) -> None:
        require("Forgetting standbys")
        for name, alias in (("orders", ORDERS), ("payments", PAYMENTS)):
            if is_configured(alias):
                standbys.forget(alias)
                self.say(f"Standbys that the {name} database is now expected to have: {replication_of(alias).standbys}")
