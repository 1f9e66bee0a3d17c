"""A refund is a row, whoever made it. Payments keeps the rows, and orders keeps what it was told of them."""

import re
from collections.abc import Iterable
from decimal import Decimal

from django.db import models

from common.protocol.records import RefundSource, RefundStatus

NO_MONEY = Decimal("0.00")
NOT_CHARGED = "not_charged"
# A refund that the provider made although its row had failed is a new row. Its key is the old one's, this, and more.
MADE_LATE = "+"
WHOLE_KEY = "^rest-([0-9]+)$"


def whole_key(retry: int) -> str:
    """Of the row for all that is left. `retry` counts from 0, as in a reverse request."""
    return f"rest-{retry}"


class AbstractRefund(models.Model):
    order_sn = models.UUIDField()
    key = models.TextField(db_collation="C", help_text="What both services call it. It is unique within its order.")
    source = models.TextField(choices=[(source.value, source.value) for source in RefundSource])
    number = models.IntegerField(null=True, help_text="Of the adjustment that asked for it.")
    amount = models.DecimalField(max_digits=18, decimal_places=2, help_text="Zero if the rest proved to be nothing.")
    status = models.TextField(default=RefundStatus.PENDING.value)
    reason = models.TextField(null=True, help_text="Why it is pending, or has failed.")
    created_at = models.DateTimeField()
    failed_at = models.DateTimeField(null=True)

    class Meta:
        abstract = True
        db_table = "refund"
        default_permissions = ()
        ordering = ["created_at", "id"]
        constraints = [models.UniqueConstraint(fields=["order_sn", "key"], name="%(app_label)s_one_refund_per_key")]

    @property
    def retry(self) -> int | None:
        """Set if a reverse request asked for it."""
        return int(found[1]) if self.number is None and (found := re.match(WHOLE_KEY, self.key)) else None

    def may_become(self, status: str) -> bool:
        """A row moves only from pending to succeeded to failed, so news of it may come in any order."""
        return list(RefundStatus).index(RefundStatus(status)) > list(RefundStatus).index(RefundStatus(self.status))


def total(refunds: Iterable[AbstractRefund], status: RefundStatus) -> Decimal:
    return sum((refund.amount for refund in refunds if refund.status == status), NO_MONEY)


def last_retry(refunds: Iterable[AbstractRefund]) -> int | None:
    """None if the whole refund was never asked for."""
    return max((retry for refund in refunds if (retry := refund.retry) is not None), default=None)
