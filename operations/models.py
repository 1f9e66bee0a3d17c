"""What monitoring remembers. These tables are small, live in the orders database, and decide no sale."""

from django.db import models
from django.db.models.functions import Now


class Sample(models.Model):
    """One point of the dashboard's charts."""

    at = models.DateTimeField(primary_key=True)
    accepted = models.BigIntegerField(help_text="Orders so far.")
    settled = models.BigIntegerField(help_text="Charges and declines applied so far.")
    unsent = models.IntegerField()
    unanswered = models.IntegerField()
    median_seconds = models.FloatField(null=True)
    p95_seconds = models.FloatField(null=True)

    class Meta:
        db_table = "monitoring_sample"


class Notice(models.Model):
    """An alert started or cleared. The latest notice of a name is that alert's state."""

    name = models.CharField(max_length=50)
    firing = models.BooleanField()
    text = models.TextField()
    at = models.DateTimeField(db_default=Now())
    deliver_at = models.DateTimeField(null=True, help_text="When to call the webhook; empty once that is done.")
    last_error = models.TextField(null=True)

    class Meta:
        db_table = "monitoring_notice"


class AuditResult(models.Model):
    """The latest audit. There is one row."""

    at = models.DateTimeField()
    finding_count = models.BigIntegerField()
    complete = models.BooleanField(help_text="Whether it saw both databases.")

    class Meta:
        db_table = "monitoring_audit"
