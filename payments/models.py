from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from common import limits
from common.databases import PAYMENTS
from common.messaging.dead_letters import AbstractDeadLetter
from common.protocol import topology
from common.tallies import AbstractTally, Tallies

tallies = Tallies(PAYMENTS)


class User(models.Model):
    """A buyer's account. Its balance always equals the sum of its ledger."""

    id = models.CharField(max_length=limits.MAX_USER_ID_LENGTH, primary_key=True, db_collation="C")
    name = models.CharField(max_length=limits.MAX_TEXT_LENGTH, blank=True, db_default="")
    balance = models.DecimalField(max_digits=20, decimal_places=2, db_default=0, editable=False)

    class Meta:
        db_table = "users"
        permissions = [("top_up_user", "Can top up user")]
        constraints = [models.CheckConstraint(condition=Q(balance__gte=0), name="balance_never_negative")]

    def __str__(self) -> str:
        return self.id


class TranType(models.IntegerChoices):
    CHARGE = 1
    REFUND = 2
    VOID = 3  # A reversal that found no charge. It refuses any that comes later.
    TOP_UP = 4, "Top-up"  # Negative for a correction.


class PayStatus(models.IntegerChoices):
    SUCCEEDED = 0
    DECLINED = 1


class DeclineReason(models.TextChoices):
    USER_NOT_FOUND = "user_not_found"
    INSUFFICIENT_BALANCE = "insufficient_balance"
    ORDER_REVERSED = "order_reversed"


REVERSAL_ATTEMPT = 0  # Charges count from 1, so one index keeps both kinds unique.


class Pay(models.Model):
    """The ledger: every outcome, declines too. Rows are never changed or purged; a trigger sees to it."""

    xid = models.UUIDField(null=True, help_text="The order number; none for a top-up.")
    attempt = models.SmallIntegerField(db_default=REVERSAL_ATTEMPT)
    # Not a foreign key: a charge for an unknown user is stored too.
    user_id = models.CharField(max_length=limits.MAX_USER_ID_LENGTH, db_collation="C")
    amount = models.DecimalField(max_digits=18, decimal_places=2)
    trantype = models.SmallIntegerField(choices=TranType)
    status = models.SmallIntegerField(choices=PayStatus, db_default=PayStatus.SUCCEEDED.value)
    reason = models.CharField(max_length=30, null=True, choices=DeclineReason)
    idempotency_key = models.CharField(max_length=limits.MAX_KEY_LENGTH, null=True, db_collation="C")
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "pay"
        verbose_name = "ledger entry"
        verbose_name_plural = "ledger"
        constraints = [
            models.UniqueConstraint(
                fields=["xid", "attempt"],
                condition=Q(xid__isnull=False),
                name="one_outcome_per_attempt_or_reversal",
            ),
            models.UniqueConstraint(
                fields=["xid"],
                condition=Q(
                    status=PayStatus.SUCCEEDED.value,
                    trantype__in=[TranType.CHARGE.value, TranType.VOID.value],
                ),
                name="one_charge_or_void_per_order",
            ),
            # Also finds a user's entries.
            models.UniqueConstraint(fields=["user_id", "idempotency_key"], name="one_top_up_per_key"),
            models.CheckConstraint(
                condition=Q(trantype=TranType.CHARGE.value, xid__isnull=False, attempt__gt=0, amount__gt=0)
                | Q(
                    trantype__in=[TranType.REFUND.value, TranType.VOID.value],
                    xid__isnull=False,
                    attempt=REVERSAL_ATTEMPT,
                    amount__gt=0,
                    status=PayStatus.SUCCEEDED.value,
                )
                | Q(trantype=TranType.TOP_UP.value, xid__isnull=True, status=PayStatus.SUCCEEDED.value),
                name="entry_fits_its_type",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.get_trantype_display()} {self.pk}"


class DeadLetter(AbstractDeadLetter):
    routes = topology.PAYMENTS_WORK


class Tally(AbstractTally):
    pass
