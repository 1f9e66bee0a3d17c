from datetime import datetime
from decimal import Decimal
from typing import TYPE_CHECKING
from uuid import uuid4

from django.contrib.postgres.functions import RandomUUID
from django.db import models
from django.db.models import Q
from django.db.models.functions import Now

from common import limits
from common.databases import PAYMENTS
from common.postgres.leases import AbstractLease
from common.postgres.tallies import AbstractTally, Tallies
from common.protocol import topology
from common.protocol.dead_letters import AbstractOrderDeadLetter
from common.protocol.records import RefundStatus
from common.protocol.refunds import AbstractRefund

if TYPE_CHECKING:
    from payments.money import OrderMoney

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
    LATE_PAYMENT = 5  # By card, after a void or a decline. It buys nothing, and is refunded unasked.
    FAILED_REFUND = 6  # A card refund that had succeeded came back.
    DISPUTE = 7  # Money that the provider withdrew for a dispute.
    DISPUTE_WON = 8  # Money that it gave back.
    OUTSIDE_REFUND = 9, "Refund paid outside"  # The shop paid it by other means, so it is only booked here.


REPEATABLE_BY_CARD = (
    TranType.REFUND,
    TranType.LATE_PAYMENT,
    TranType.FAILED_REFUND,
    TranType.DISPUTE,
    TranType.DISPUTE_WON,
)


class PayStatus(models.IntegerChoices):
    SUCCEEDED = 0
    DECLINED = 1


class DeclineReason(models.TextChoices):
    USER_NOT_FOUND = "user_not_found"
    INSUFFICIENT_BALANCE = "insufficient_balance"
    ORDER_REVERSED = "order_reversed"
    CHECKOUT_EXPIRED = "checkout_expired"  # At the provider, before the order's deadline.
    AMOUNT_REFUSED = "amount_refused"
    WRONG_AMOUNT = "wrong_amount"  # The provider took another amount or currency, which is refunded.
    # Of a saved card.
    AUTHENTICATION_REQUIRED = "authentication_required"
    CARD_DECLINED = "card_declined"
    CARD_REMOVED = "card_removed"  # Or it never was this buyer's.


REVERSAL_ATTEMPT = 0  # Charges count from 1, so one index keeps both kinds unique.


class Pay(models.Model):
    """The ledger: every outcome, declines too. A trigger lets nothing change a row but the erasure of its buyer."""

    xid = models.UUIDField(null=True, help_text="The order number; none for a top-up.")
    # None for a row that its `provider_ref` or its `refund_number` keeps unique.
    attempt = models.SmallIntegerField(null=True, db_default=REVERSAL_ATTEMPT)
    # Not a foreign key: a charge for an unknown user is stored too.
    user_id = models.CharField(max_length=limits.MAX_USER_ID_LENGTH, db_collation="C")
    amount = models.DecimalField(max_digits=18, decimal_places=2)
    trantype = models.SmallIntegerField(choices=TranType)
    status = models.SmallIntegerField(choices=PayStatus, db_default=PayStatus.SUCCEEDED.value)
    reason = models.CharField(max_length=30, null=True, choices=DeclineReason)
    idempotency_key = models.CharField(max_length=limits.MAX_KEY_LENGTH, null=True, db_collation="C")
    provider_ref = models.TextField(
        null=True, db_collation="C", help_text="The provider's id for card money, which touches no balance."
    )
    created_at = models.DateTimeField(db_default=Now())
    moved_at = models.DateTimeField(null=True, help_text="When the money moved, if the provider says so.")
    refund_number = models.IntegerField(null=True, help_text="The number of the order's adjustment.")
    made_by = models.TextField(null=True, help_text="Who made a top-up or a correction.")
    note = models.TextField(null=True, help_text="Why they made it.")

    class Meta:
        db_table = "pay"
        permissions = [("export_pay", "Can export ledger")]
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
            models.UniqueConstraint(
                fields=["provider_ref", "trantype"],
                condition=Q(provider_ref__isnull=False),
                name="one_entry_per_card_movement",
            ),
            # Also finds a user's entries.
            models.UniqueConstraint(fields=["user_id", "idempotency_key"], name="one_top_up_per_key"),
            models.CheckConstraint(
                condition=Q(
                    trantype=TranType.CHARGE.value,
                    xid__isnull=False,
                    attempt__isnull=False,
                    attempt__gt=0,
                    amount__gt=0,
                )
                | Q(
                    trantype__in=[TranType.REFUND.value, TranType.VOID.value],
                    xid__isnull=False,
                    attempt__isnull=False,
                    attempt=REVERSAL_ATTEMPT,
                    amount__gt=0,
                    status=PayStatus.SUCCEEDED.value,
                )
                | Q(
                    trantype__in=[kind.value for kind in REPEATABLE_BY_CARD],
                    xid__isnull=False,
                    attempt__isnull=True,
                    provider_ref__isnull=False,
                    amount__gt=0,
                    status=PayStatus.SUCCEEDED.value,
                )
                | Q(
                    trantype__in=[TranType.REFUND.value, TranType.OUTSIDE_REFUND.value],
                    xid__isnull=False,
                    attempt__isnull=True,
                    refund_number__isnull=False,
                    amount__gt=0,
                    status=PayStatus.SUCCEEDED.value,
                )
                | Q(trantype=TranType.TOP_UP.value, xid__isnull=True, status=PayStatus.SUCCEEDED.value),
                name="entry_fits_its_type",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.get_trantype_display()} {self.pk}"


class Refund(AbstractRefund):
    """Its row is what makes a repeated request harmless."""

    attempt = models.SmallIntegerField(null=True, help_text="Of the checkout whose payment it is from, if any.")
    provider_ref = models.TextField(null=True, db_collation="C")
    key_number = models.IntegerField(default=1, help_text="Ends the idempotency key.")
    in_doubt_since = models.DateTimeField(null=True, help_text="When a call left it unknown whether it will be made.")

    @property
    def is_unmade(self) -> bool:
        """As far as we know, the provider does not have it."""
        return self.status == RefundStatus.PENDING and not self.provider_ref


class CheckoutState(models.IntegerChoices):
    NEW = 0  # Its URL has not left this service.
    OPEN = 1
    PAID = 2
    DECLINED = 3
    VOIDED = 4


UNDECIDED = (CheckoutState.NEW.value, CheckoutState.OPEN.value)


class Ending(models.IntegerChoices):
    """What orders has asked for. It only rises."""

    NONE = 0
    EXPIRE = 1
    REVERSE = 2


class ProviderCall(models.TextChoices):
    OPEN = "open"
    LOOK_UP = "look_up"
    CLOSE = "close"
    REFUND = "refund"
    # For saved cards.
    PREPARE = "prepare"
    CHARGE = "charge"
    REMOVE = "remove"


class NextCall(models.Model):
    """The columns of a row for which the runner calls the provider."""

    call = models.CharField(max_length=10, null=True, choices=ProviderCall)
    due_at = models.DateTimeField(null=True)
    look_at = models.DateTimeField(null=True)
    key_number = models.IntegerField(default=1, help_text="Ends the idempotency key.")
    first_tried_at = models.DateTimeField(null=True, help_text="When `open` was first called with this key.")
    failures = models.IntegerField(default=0)
    last_error = models.TextField(null=True)

    class Meta:
        abstract = True

    def schedule(self, call: ProviderCall | None, now: datetime) -> None:
        """A call that was due already keeps its place."""
        if call != self.call:
            self.call, self.failures, self.last_error = call, 0, None
            self.due_at = now if call else None


class Checkout(NextCall):
    """One attempt to pay an order at the provider. All but one of an order's checkouts are declined."""

    # From the pay request.
    order_sn = models.UUIDField()
    attempt = models.SmallIntegerField()
    user_id = models.CharField(max_length=limits.MAX_USER_ID_LENGTH, db_collation="C")
    amount = models.DecimalField(max_digits=18, decimal_places=2)
    currency = models.CharField(max_length=3)
    name = models.CharField(max_length=limits.MAX_TEXT_LENGTH)
    quantity = models.IntegerField()
    line_items = models.JSONField(null=True, help_text="The name, quantity and price of each.")
    shipping = models.DecimalField(max_digits=18, decimal_places=2, null=True)
    ship_to_countries = models.JSONField(null=True, help_text="Set if the page asks for an address.")
    pay_within_seconds = models.IntegerField(null=True)
    goods_id = models.BigIntegerField(db_default=0, default=0, help_text="The item in whose turn it is served.")
    card_id = models.UUIDField(null=True, help_text="The saved card that is charged in place of a page.")
    card_ref = models.TextField(null=True, help_text="The provider's id of that card.")
    traceparent = models.TextField(null=True)
    created_at = models.DateTimeField()

    # From later requests.
    ending = models.SmallIntegerField(choices=Ending, default=Ending.NONE)
    orphaned = models.BooleanField(default=False, help_text="Its order is gone, so no result is sent.")

    # From the provider.
    state = models.SmallIntegerField("outcome of the pay page", choices=CheckoutState, default=CheckoutState.NEW)
    reason = models.CharField(max_length=30, null=True, choices=DeclineReason)
    provider = models.TextField(null=True, help_text="Which one opened the page, and whether with test keys.")
    session_ref = models.TextField(null=True, db_collation="C")
    url = models.TextField(null=True, help_text="Set while the session may be payable.")
    payment_ref = models.TextField(null=True, db_collation="C")
    paid = models.DecimalField(max_digits=18, decimal_places=2, default=Decimal(0))
    disputes = models.JSONField(default=dict, help_text="The state of each, and the money that it moved.")
    ship_to = models.JSONField(null=True, help_text="The address that the buyer gave on the page.")

    # Of the order's report. One of its checkouts keeps them.
    revision = models.IntegerField(default=0)
    received = models.IntegerField(default=0)
    reply_at = models.DateTimeField(null=True)

    turn = models.IntegerField(db_default=0, default=0, help_text="Its round in the queue for its first call.")

    if TYPE_CHECKING:
        order: OrderMoney  # Set by `batch.read_orders`.

    class Meta:
        db_table = "checkout"
        constraints = [
            models.UniqueConstraint(fields=["order_sn", "attempt"], name="one_checkout_per_attempt"),
            models.UniqueConstraint(fields=["session_ref"], name="one_checkout_per_session"),
            models.UniqueConstraint(fields=["payment_ref"], name="one_checkout_per_payment"),
        ]
        indexes = [
            models.Index(fields=["call", "turn", "due_at", "id"], condition=Q(call__isnull=False), name="checkout_due"),
            models.Index(fields=["call", "goods_id", "turn"], condition=Q(turn__gt=0), name="checkout_turns"),
            models.Index(
                fields=["card_id"], condition=Q(card_id__isnull=False, state__in=UNDECIDED), name="checkout_charges"
            ),
            models.Index(fields=["reply_at"], condition=Q(reply_at__isnull=False), name="checkout_replies"),
            models.Index(fields=["failures"], condition=Q(failures__gt=0), name="checkout_failures"),
            models.Index(fields=["id"], condition=Q(url__isnull=False), name="checkout_payable"),
        ]

    def __str__(self) -> str:
        return f"{self.order_sn}, attempt {self.attempt}"

    @property
    def is_undecided(self) -> bool:
        return self.state in UNDECIDED


class CardStatus(models.TextChoices):
    PENDING = "pending"
    AWAITING_BUYER = "awaiting_buyer"
    SAVED = "saved"
    FAILED = "failed"
    REMOVED = "removed"


UNFINISHED = (CardStatus.PENDING.value, CardStatus.AWAITING_BUYER.value)


class Card(NextCall):
    """A card that a buyer saves at the provider. Its number never reaches Seckill."""

    id = models.UUIDField(primary_key=True, default=uuid4)
    user_id = models.CharField(max_length=limits.MAX_USER_ID_LENGTH, db_collation="C")
    status = models.CharField(max_length=20, choices=CardStatus, default=CardStatus.PENDING)
    created_at = models.DateTimeField()

    # The page on which it is saved.
    session_ref = models.TextField(null=True, db_collation="C")
    url = models.TextField(null=True, help_text="Set while the page may be finished.")
    finish_by = models.DateTimeField(null=True)

    # From the provider, once it is saved.
    provider_ref = models.TextField(null=True, help_text="Set for as long as the provider can charge it.")
    brand = models.TextField(null=True)
    last4 = models.TextField("last digits", null=True)
    expires = models.TextField(null=True)
    fingerprint = models.TextField(null=True)

    class Meta:
        db_table = "card"
        verbose_name = "saved card"
        constraints = [models.UniqueConstraint(fields=["session_ref"], name="one_card_per_session")]
        indexes = [
            models.Index(fields=["user_id", "created_at"], name="card_by_user"),
            models.Index(fields=["call", "due_at"], condition=Q(call__isnull=False), name="card_due"),
            models.Index(fields=["failures"], condition=Q(failures__gt=0), name="card_failures"),
            models.Index(fields=["id"], condition=Q(url__isnull=False), name="card_pages"),
        ]

    def __str__(self) -> str:
        return f"{self.brand} {self.last4}" if self.last4 else str(self.pk)


class Notification(models.Model):
    """A hint to look a payment up. It is kept for a day, so that its repeats cost no call."""

    id = models.TextField(primary_key=True, db_collation="C")
    ref = models.TextField(db_collation="C")
    taken = models.BooleanField(db_default=False)
    created_at = models.DateTimeField(db_default=Now())

    class Meta:
        db_table = "notification"
        indexes = [models.Index(fields=["taken", "created_at"], name="notification_by_age")]


class ProviderState(models.Model):
    """One row: how calls to the provider are going."""

    listed_until = models.DateTimeField(
        db_default=Now(), help_text="The provider's changes up to then are among the notifications."
    )
    trouble = models.TextField(null=True)
    broken = models.TextField(null=True, help_text="What the worker's check of the provider found.")
    test_keys = models.BooleanField(db_default=False)
    deployment = models.UUIDField(db_default=RandomUUID(), help_text="Marks our sessions in a shared account.")

    class Meta:
        db_table = "provider_state"


class LeaseRow(AbstractLease):
    pass


class DeadLetter(AbstractOrderDeadLetter):
    routes = topology.PAYMENTS_WORK


class Tally(AbstractTally):
    pass
