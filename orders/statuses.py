"""The states of an order."""

from django.db import models


class OrderStatus(models.IntegerChoices):
    """`orders/transitions.py` has every way from one to another."""

    PENDING = 0, "pending"  # Only the payment service's answer, or a cancel, moves it on.
    PAID = 1, "paid"
    PAY_FAILED = 2, "pay_failed"  # Holds its stock until the buyer pays again or close_at passes.
    CLOSED = 3, "closed"
    REVERSING = 4, "reversing"  # Only the payment service's answer moves it on.
    REFUNDED = 5, "refunded"
    AWAITING_BUYER = 6, "awaiting_buyer"  # At the provider's checkout. After close_at, payments is asked to decide.


ENDED = (OrderStatus.CLOSED, OrderStatus.REFUNDED)
