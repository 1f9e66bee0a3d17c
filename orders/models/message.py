from django.db import models
from django.db.models import Q
from django.db.models.functions import Now


class MessageType(models.TextChoices):
    PAY = "pay"
    REVERSE = "reverse"
    DELAY = "delay"
    EVENT = "event"


class MessageStatus(models.IntegerChoices):
    PENDING = 0, "pending"  # A sender claims it once next_retry_time has come.
    SENT = 1, "sent"  # Awaits its reply; compensation sends it again after next_retry_time.
    SUCCEEDED = 2, "succeeded"
    FAILED = 3, "failed downstream"  # Answered with a decline.
    SENDING = 4, "sending"  # Claimed, under a lease that ends at next_retry_time.
    NEEDS_ATTENTION = 5, "needs attention"  # As SENT, after MAX_TRIES without a reply.


EXPECTS_REPLY = (MessageType.PAY, MessageType.REVERSE)
UNSENT = (MessageStatus.PENDING.value, MessageStatus.SENDING.value)
UNANSWERED = (MessageStatus.SENT.value, MessageStatus.NEEDS_ATTENTION.value)
FINISHED = (MessageStatus.SUCCEEDED.value, MessageStatus.FAILED.value)
MAX_TRIES = 5


class LocalMessage(models.Model):
    """The outbox: a record to publish, written in the transaction that made it necessary."""

    # "<order>:<type>:<number>". It cannot be written twice, and its index also finds an order's messages.
    message_id = models.CharField(max_length=64, db_collation="C")
    business_key = models.UUIDField(help_text="The order number.")
    business_type = models.CharField(max_length=10, choices=MessageType)
    content = models.JSONField()
    status = models.SmallIntegerField(choices=MessageStatus, db_default=MessageStatus.PENDING.value)
    retry_count = models.IntegerField(db_default=0, help_text="Resends for want of a reply.")
    next_retry_time = models.DateTimeField(db_default=Now())
    sent_time = models.DateTimeField(null=True, help_text="When it was last handed to the broker.")
    created_time = models.DateTimeField(db_default=Now())
    updated_time = models.DateTimeField(db_default=Now())
    last_error = models.TextField(null=True)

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

    def __str__(self) -> str:
        return self.message_id


def message_id(order_sn: object, kind: MessageType, number: int) -> str:
    return f"{order_sn}:{kind}:{number}"


def of_order(order_sn: object) -> Q:
    """An order's messages, by index. ";" is the character after ":"."""
    return Q(message_id__gt=f"{order_sn}:", message_id__lt=f"{order_sn};")
