import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="Tally",
            fields=[
                ("name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("count", models.BigIntegerField(help_text="Orders, records or messages.")),
                ("calls", models.BigIntegerField(help_text="Batches.")),
                ("seconds", models.FloatField(help_text="Time spent on those batches.")),
                ("last_at", models.DateTimeField()),
            ],
            options={
                "db_table": "tally",
                "abstract": False,
            },
        ),
        migrations.CreateModel(
            name="DeadLetter",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("queue", models.CharField(max_length=100)),
                ("digest", models.CharField(help_text="SHA-256 of the body.", max_length=64)),
                ("body", models.BinaryField()),
                ("cause", models.TextField()),
                ("order_sn", models.UUIDField(db_index=True, null=True)),
                (
                    "status",
                    models.CharField(
                        choices=[("open", "Open"), ("replayed", "Replayed"), ("discarded", "Discarded")],
                        db_default="open",
                        max_length=10,
                    ),
                ),
                ("times_seen", models.IntegerField(db_default=1)),
                ("first_seen_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("last_seen_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "db_table": "dead_letter",
                "abstract": False,
                "constraints": [models.UniqueConstraint(fields=("queue", "digest"), name="orders_dead_letter_once")],
            },
        ),
        migrations.CreateModel(
            name="Goods",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=200)),
                ("price", models.DecimalField(decimal_places=2, max_digits=14)),
                ("stock", models.BigIntegerField(default=0, editable=False)),
                ("frozen_stock", models.BigIntegerField(default=0, editable=False)),
                ("sold", models.BigIntegerField(default=0, editable=False)),
                (
                    "limit_per_user",
                    models.IntegerField(blank=True, help_text="Units that one buyer may hold.", null=True),
                ),
                (
                    "max_unpaid_orders",
                    models.IntegerField(
                        blank=True, help_text="Orders that one buyer may leave unpaid, closed ones included.", null=True
                    ),
                ),
                ("starts_at", models.DateTimeField(blank=True, null=True)),
                ("ends_at", models.DateTimeField(blank=True, null=True)),
                ("paused", models.BooleanField(default=False)),
            ],
            options={
                "verbose_name": "item",
                "db_table": "goods",
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("stock__gte", 0)), name="stock_never_negative"),
                    models.CheckConstraint(
                        condition=models.Q(("frozen_stock__gte", 0)), name="frozen_stock_never_negative"
                    ),
                    models.CheckConstraint(condition=models.Q(("sold__gte", 0)), name="sold_never_negative"),
                    models.CheckConstraint(condition=models.Q(("price__gt", 0)), name="price_positive"),
                    models.CheckConstraint(
                        condition=models.Q(("limit_per_user__gt", 0)), name="limit_per_user_positive"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("max_unpaid_orders__gt", 0)), name="max_unpaid_orders_positive"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("ends_at__gt", models.F("starts_at"))), name="sale_ends_after_it_starts"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="LocalMessage",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("message_id", models.CharField(db_collation="C", max_length=64)),
                ("business_key", models.UUIDField(help_text="The order number.")),
                (
                    "business_type",
                    models.CharField(
                        choices=[("pay", "Pay"), ("reverse", "Reverse"), ("delay", "Delay"), ("event", "Event")],
                        max_length=10,
                    ),
                ),
                ("content", models.JSONField()),
                (
                    "status",
                    models.SmallIntegerField(
                        choices=[
                            (0, "pending"),
                            (1, "sent"),
                            (2, "succeeded"),
                            (3, "failed downstream"),
                            (4, "sending"),
                            (5, "needs attention"),
                        ],
                        db_default=0,
                    ),
                ),
                ("retry_count", models.IntegerField(db_default=0, help_text="Resends for want of a reply.")),
                ("next_retry_time", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("sent_time", models.DateTimeField(help_text="When it was last handed to the broker.", null=True)),
                ("created_time", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("updated_time", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                ("last_error", models.TextField(null=True)),
            ],
            options={
                "db_table": "local_message",
                "indexes": [
                    models.Index(
                        condition=models.Q(("status__in", (0, 4))), fields=["next_retry_time"], name="messages_unsent"
                    ),
                    models.Index(
                        condition=models.Q(("status__in", (1, 5))),
                        fields=["next_retry_time"],
                        name="messages_unanswered",
                    ),
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("message_id",), name="message_written_once"),
                    models.CheckConstraint(
                        condition=models.Q(("status__in", [0, 1, 2, 3, 4, 5])), name="message_status_known"
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="Order",
            fields=[
                ("order_sn", models.UUIDField(primary_key=True, serialize=False)),
                ("user_id", models.CharField(db_collation="C", max_length=64)),
                ("quantity", models.IntegerField()),
                ("amount", models.DecimalField(decimal_places=2, max_digits=18)),
                (
                    "status",
                    models.SmallIntegerField(
                        choices=[
                            (0, "pending"),
                            (1, "paid"),
                            (2, "pay_failed"),
                            (3, "closed"),
                            (4, "reversing"),
                            (5, "refunded"),
                        ],
                        db_default=0,
                    ),
                ),
                ("attempt", models.SmallIntegerField(db_default=1)),
                ("version", models.SmallIntegerField(db_default=1, help_text="Rises with every change of status.")),
                (
                    "restock",
                    models.BooleanField(db_default=False, help_text="Whether its refund puts the units back on sale."),
                ),
                ("idempotency_key", models.CharField(db_collation="C", max_length=255, null=True)),
                ("reference", models.CharField(max_length=200, null=True)),
                ("failure_reason", models.CharField(max_length=200, null=True)),
                ("payment_ref", models.CharField(max_length=200, null=True)),
                ("created_at", models.DateTimeField()),
                ("close_at", models.DateTimeField(null=True)),
                ("paid_at", models.DateTimeField(null=True)),
                ("finished_at", models.DateTimeField(null=True)),
                (
                    "side_status",
                    models.GeneratedField(
                        db_persist=True,
                        expression=models.Case(models.When(status__gt=1, then=models.F("status"))),
                        output_field=models.SmallIntegerField(null=True),
                    ),
                ),
                (
                    "goods",
                    models.ForeignKey(
                        db_constraint=False,
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        to="orders.goods",
                    ),
                ),
            ],
            options={
                "db_table": "orders",
                "indexes": [
                    models.Index(
                        condition=models.Q(("side_status__isnull", False)),
                        fields=["side_status", "order_sn"],
                        name="orders_side_status",
                    )
                ],
                "constraints": [
                    models.UniqueConstraint(fields=("user_id", "idempotency_key"), name="one_order_per_key"),
                    models.CheckConstraint(
                        condition=models.Q(("amount__gt", 0), ("quantity__gt", 0)), name="order_is_for_something"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(("status__in", [0, 1, 2, 3, 4, 5])), name="order_status_known"
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("finished_at__isnull", False), ("status__in", [1, 3, 5])),
                            models.Q(models.Q(("status__in", [1, 3, 5]), _negated=True), ("finished_at__isnull", True)),
                            _connector="OR",
                        ),
                        name="final_orders_have_finished_at",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("status", 1), _negated=True), ("paid_at__isnull", False), _connector="OR"
                        ),
                        name="paid_orders_have_paid_at",
                    ),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("status", 2), _negated=True), ("close_at__isnull", False), _connector="OR"
                        ),
                        name="declined_orders_have_close_at",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="StockMovement",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("quantity", models.BigIntegerField()),
                ("idempotency_key", models.CharField(max_length=255, null=True)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
                (
                    "goods",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="movements",
                        to="orders.goods",
                    ),
                ),
            ],
            options={
                "db_table": "stock_movement",
                "constraints": [
                    models.UniqueConstraint(fields=("goods", "idempotency_key"), name="one_movement_per_key")
                ],
            },
        ),
    ]
