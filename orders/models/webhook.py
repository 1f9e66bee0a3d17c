from django.db import models
from django.db.models import Q
from django.db.models.functions import Now


class WebhookStatus(models.IntegerChoices):
    WAITING = 0, "waiting"  # Until the receiver answers 2xx, however long that takes.
    DELIVERED = 1, "delivered"
    DISCARDED = 2, "discarded"  # By an operator.


class Webhook(models.Model):
    """One event for SECKILL_WEBHOOK_URL. It is not in the outbox, so that a slow receiver holds up no message."""

    # It begins with the id of its order or entry, so its index also finds the events of one order.
    event_id = models.CharField(max_length=64, db_collation="C")
    content = models.JSONField()
    status = models.SmallIntegerField(choices=WebhookStatus, db_default=WebhookStatus.WAITING.value)
    low_priority = models.BooleanField(db_default=False, help_text="Posted only when no other event is due.")
    failures = models.IntegerField(db_default=0, help_text="Failed calls since it was written or replayed.")
    last_error = models.TextField(null=True)
    queued_at = models.DateTimeField(db_default=Now(), help_text="When it was written or replayed.")
    next_try_at = models.DateTimeField(db_default=Now())  # During a call, the end of the caller's lease.
    finished_at = models.DateTimeField(null=True)

    class Meta:
        db_table = "webhook"
        permissions = [("replay_webhook", "Can replay webhook"), ("discard_webhook", "Can discard webhook")]
        indexes = [
            models.Index(
                "low_priority",
                models.ExpressionWrapper(Q(failures__gt=0), models.BooleanField()),
                "next_try_at",
                condition=Q(status=WebhookStatus.WAITING.value),
                name="webhooks_waiting",
            ),
            # Read by retention.
            models.Index(fields=["finished_at"], condition=Q(finished_at__isnull=False), name="webhooks_finished"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["event_id"], name="webhook_written_once"),
            models.CheckConstraint(
                condition=Q(status=WebhookStatus.WAITING.value, finished_at__isnull=True)
                | Q(status__in=WebhookStatus.values[1:], finished_at__isnull=False),
                name="webhook_finished_unless_waiting",
            ),
        ]

    def __str__(self) -> str:
        return self.event_id
