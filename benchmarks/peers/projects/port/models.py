# ruff: noqa: DJ008 (nothing displays these rows)
import uuid

from django.db import models


class Goods(models.Model):
    price = models.DecimalField(max_digits=12, decimal_places=2)
    stock = models.PositiveIntegerField()
    frozen_stock = models.PositiveIntegerField(default=0)
    sold = models.PositiveIntegerField(default=0)


class Order(models.Model):
    PENDING, PAID, PAY_FAILED = 0, 1, 2

    order_sn = models.UUIDField(unique=True, default=uuid.uuid4)
    goods = models.ForeignKey(Goods, on_delete=models.PROTECT, db_index=False)
    user_id = models.CharField(max_length=64)
    idempotency_key = models.CharField(max_length=255, null=True)
    amount = models.DecimalField(max_digits=12, decimal_places=2)
    status = models.SmallIntegerField(default=PENDING)
    created_at = models.DateTimeField(auto_now_add=True)
    paid_at = models.DateTimeField(null=True)

    class Meta:
        constraints = [
            models.UniqueConstraint(fields=["user_id", "idempotency_key"], name="port_one_order_per_key"),
            # The cheapest way to enforce a limit of one: no count under the item's lock.
            models.UniqueConstraint(fields=["user_id", "goods"], name="port_one_unit_per_buyer"),
        ]


class LocalMessage(models.Model):
    PENDING, SENT, SUCCEEDED, FAILED, SENDING = range(5)

    business_key = models.UUIDField(unique=True)
    content = models.JSONField()
    status = models.SmallIntegerField(default=PENDING)
    next_retry_time = models.DateTimeField(auto_now_add=True)

    class Meta:
        indexes = [models.Index(fields=["next_retry_time"], condition=models.Q(status__in=[0, 4]), name="port_due")]


class Account(models.Model):
    id = models.CharField(max_length=64, primary_key=True)
    balance = models.DecimalField(max_digits=12, decimal_places=2)


class Pay(models.Model):
    xid = models.UUIDField(unique=True)
    user_id = models.CharField(max_length=64)
    amount = models.DecimalField(max_digits=12, decimal_places=2)
    charged = models.BooleanField()
