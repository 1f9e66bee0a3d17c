from django.db import models
from django.db.models import Q

from common.messaging.outbox.models import UNANSWERED, UNSENT, AbstractMessage, MessageStatus


class LocalMessage(AbstractMessage):
    """The outbox. `orders/outbox/kinds.py` declares what its rows can be."""

    open_records = models.IntegerField(db_default=1, help_text="In a row that orders share, those not yet answered.")
    before_replays = models.JSONField(null=True, help_text="The row's state before each replay, for the timeline.")

    class Meta:
        db_table = "local_message"
        permissions = [("replay_localmessage", "Can replay local message")]
        indexes = [
            # Read by the senders.
            models.Index(fields=["next_retry_time"], condition=Q(status__in=UNSENT), name="messages_unsent"),
            # Read by compensation.
            models.Index(fields=["next_retry_time"], condition=Q(status__in=UNANSWERED), name="messages_unanswered"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["message_id"], name="message_written_once"),
            models.CheckConstraint(condition=Q(status__in=MessageStatus.values), name="message_status_known"),
        ]
