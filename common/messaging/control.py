"""`celery inspect` and `celery control`, made safe for a broker cluster."""

import uuid

from celery.app import control
from kombu import Queue, pidbox


class Mailbox(pidbox.Mailbox):
    def get_queue(self, hostname: str) -> Queue:
        """A new name for each connection.

        The queue is exclusive and outlives a cluster node that dies. Under its old name it would lock the
        worker out of every other node.
        """
        return super().get_queue(f"{hostname}.{uuid.uuid4().hex[:12]}")


class Control(control.Control):
    Mailbox = Mailbox
