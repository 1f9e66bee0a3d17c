"""Having a worker serve the lines at once, rather than at beat's next tick."""

from django.db import transaction

from common.databases import ORDERS
from common.messaging.nudge import Nudger
from common.protocol import topology

TASK = "orders.tasks.move_lines"

nudger = Nudger(TASK, topology.UPKEEP)


def nudge_after_commit() -> None:
    transaction.on_commit(nudger.nudge, using=ORDERS)
