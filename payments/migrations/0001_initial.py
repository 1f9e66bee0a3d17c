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
                "constraints": [models.UniqueConstraint(fields=("queue", "digest"), name="payments_dead_letter_once")],
            },
        ),
        migrations.CreateModel(
            name="Pay",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("xid", models.UUIDField(help_text="The order number; none for a top-up.", null=True)),
                ("attempt", models.SmallIntegerField(db_default=0)),
                ("user_id", models.CharField(db_collation="C", max_length=64)),
                ("amount", models.DecimalField(decimal_places=2, max_digits=18)),
                (
                    "trantype",
                    models.SmallIntegerField(choices=[(1, "Charge"), (2, "Refund"), (3, "Void"), (4, "Top-up")]),
                ),
                ("status", models.SmallIntegerField(choices=[(0, "Succeeded"), (1, "Declined")], db_default=0)),
                (
                    "reason",
                    models.CharField(
                        choices=[
                            ("user_not_found", "User Not Found"),
                            ("insufficient_balance", "Insufficient Balance"),
                            ("order_reversed", "Order Reversed"),
                        ],
                        max_length=30,
                        null=True,
                    ),
                ),
                ("idempotency_key", models.CharField(db_collation="C", max_length=255, null=True)),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={
                "verbose_name": "ledger entry",
                "verbose_name_plural": "ledger",
                "db_table": "pay",
                "constraints": [
                    models.UniqueConstraint(
                        condition=models.Q(("xid__isnull", False)),
                        fields=("xid", "attempt"),
                        name="one_outcome_per_attempt_or_reversal",
                    ),
                    models.UniqueConstraint(
                        condition=models.Q(("status", 0), ("trantype__in", [1, 3])),
                        fields=("xid",),
                        name="one_charge_or_void_per_order",
                    ),
                    models.UniqueConstraint(fields=("user_id", "idempotency_key"), name="one_top_up_per_key"),
                    models.CheckConstraint(
                        condition=models.Q(
                            models.Q(("amount__gt", 0), ("attempt__gt", 0), ("trantype", 1), ("xid__isnull", False)),
                            models.Q(
                                ("amount__gt", 0),
                                ("attempt", 0),
                                ("status", 0),
                                ("trantype__in", [2, 3]),
                                ("xid__isnull", False),
                            ),
                            models.Q(("status", 0), ("trantype", 4), ("xid__isnull", True)),
                            _connector="OR",
                        ),
                        name="entry_fits_its_type",
                    ),
                ],
            },
        ),
        migrations.CreateModel(
            name="User",
            fields=[
                ("id", models.CharField(db_collation="C", max_length=64, primary_key=True, serialize=False)),
                ("name", models.CharField(blank=True, db_default="", max_length=200)),
                ("balance", models.DecimalField(db_default=0, decimal_places=2, editable=False, max_digits=20)),
            ],
            options={
                "db_table": "users",
                "constraints": [
                    models.CheckConstraint(condition=models.Q(("balance__gte", 0)), name="balance_never_negative")
                ],
            },
        ),
    ]
