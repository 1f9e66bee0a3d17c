from django.db import models
from django.db.models import Q
from django.db.models.functions import Now


class MessageStatus(models.IntegerChoices):
    PENDING = 0, "pending"  # A sender claims it once next_retry_time has come.
    SENT = 1, "sent"  # Awaits its reply; compensation sends it again after next_retry_time.
    SUCCEEDED = 2, "succeeded"
    FAILED = 3, "failed downstream"  # Answered with a decline.
    SENDING = 4, "sending"  # Claimed, under a lease that ends at next_retry_time.
    NEEDS_ATTENTION = 5, "needs attention"  # As SENT, after MAX_TRIES without a reply.


UNSENT = (MessageStatus.PENDING.value, MessageStatus.SENDING.value)
UNANSWERED = (MessageStatus.SENT.value, MessageStatus.NEEDS_ATTENTION.value)
FINISHED = (MessageStatus.SUCCEEDED.value, MessageStatus.FAILED.value)
MAX_TRIES = 5


class AbstractMessage(models.Model):
    """A record to publish, written in the transaction that made it necessary.

    Its table needs `message_id` to be unique, and an index on `next_retry_time` for each of UNSENT and UNANSWERED.
    """

    # "<key>:<kind>:<number>". It cannot be written twice, and its index also finds a key's messages.
    message_id = models.CharField(max_length=64, db_collation="C")
    business_key = models.UUIDField(help_text="What it is about, such as an order.")
    business_type = models.CharField(max_length=10)
    content = models.JSONField()
    status = models.SmallIntegerField(choices=MessageStatus, db_default=MessageStatus.PENDING.value)
    retry_count = models.IntegerField(db_default=0, help_text="Resends for want of a reply.")
    next_retry_time = models.DateTimeField(db_default=Now())
    sent_time = models.DateTimeField(null=True, help_text="When it was last handed to the broker.")
    created_time = models.DateTimeField(db_default=Now())
    updated_time = models.DateTimeField(db_default=Now())
    last_error = models.TextField(null=True)

    class Meta:
        abstract = True

    def __str__(self) -> str:
        return self.message_id


def message_id(key: object, kind: object, number: int) -> str:
    return f"{key}:{kind}:{number}"


def of_key(key: object) -> Q:
    """The messages about one thing, by index. ";" is the character after ":"."""
    return Q(message_id__gt=f"{key}:", message_id__lt=f"{key};")
