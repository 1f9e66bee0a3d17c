"""The orders service's outbox. `kinds` declares what it carries."""

from common.messaging.nudge import Nudger
from common.messaging.outbox.compensation import Compensator
from common.messaging.outbox.sending import Sender
from common.messaging.outbox.table import Outbox
from common.protocol import topology
from orders.models import LocalMessage, tallies

SCAN_TASK = "orders.tasks.scan_outbox"

outbox = Outbox(LocalMessage, tallies, Nudger(SCAN_TASK, topology.OUTBOX))
sender = Sender(outbox)
compensator = Compensator(sender)

from orders.outbox import event_rows, kinds  # noqa: E402, F401  Declares them, so that no sender is without.
