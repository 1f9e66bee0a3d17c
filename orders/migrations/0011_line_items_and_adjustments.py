import django.db.models.deletion
from django.db import migrations, models

# Statuses: 3 closed, 4 reversing, 5 refunded. A lost dispute looked like an open one, until payments reports again.
# A refund counts as asked for unless a report shows that it may have been made at the provider.
STORE_WHAT_WAS_IMPLIED = """
    UPDATE orders SET
        refund_status = CASE WHEN failure_reason IS NOT NULL AND (status IN (4, 5) OR status = 3 AND report_revision > 0)
            THEN CASE WHEN starts_with(failure_reason, 'refund_pending') THEN 'pending' ELSE 'failed' END END,
        refund_asked = paid_at IS NOT NULL AND (status = 4 OR status = 5 AND (restock OR report_revision = 0)),
        charged_while_unpaid = paid_at IS NULL AND status = 4 AND failure_reason IS NOT NULL,
        dispute = CASE WHEN disputed THEN 'open' END,
        disputed_amount = CASE WHEN disputed THEN amount - coalesce(refunded_amount, 0) END
    WHERE status IN (4, 5) OR report_revision > 0 OR disputed
"""


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0010_items_and_sealed_draws"),
    ]

    operations = [
        migrations.CreateModel(
            name="Adjustment",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("number", models.SmallIntegerField(help_text="Counts from 1 in each order.")),
                ("idempotency_key", models.CharField(db_collation="C", max_length=255, null=True)),
                ("refund", models.DecimalField(decimal_places=2, max_digits=18, null=True)),
                (
                    "paid_outside",
                    models.BooleanField(db_default=False, help_text="The shop gave the money back by other means."),
                ),
                ("returns", models.JSONField(default=list, help_text="As the API shows them.")),
                ("note", models.CharField(max_length=200, null=True)),
                (
                    "refund_status",
                    models.CharField(
                        choices=[("pending", "pending"), ("succeeded", "succeeded"), ("failed", "failed")],
                        max_length=10,
                        null=True,
                    ),
                ),
                ("failure_reason", models.CharField(max_length=200, null=True)),
                (
                    "made_by",
                    models.CharField(help_text="The operator, if it came from the admin.", max_length=150, null=True),
                ),
                ("created_at", models.DateTimeField()),
                (
                    "answered_at",
                    models.DateTimeField(help_text="When payments last changed its refund's status.", null=True),
                ),
            ],
            options={
                "db_table": "adjustment",
                "ordering": ["order_id", "number"],
                "default_permissions": (),
            },
        ),
        migrations.AlterModelOptions(
            name="order",
            options={
                "permissions": [
                    ("replay_order", "Can replay order"),
                    ("cancel_order", "Can cancel order"),
                    ("refund_order", "Can refund order"),
                    ("adjust_order", "Can adjust order"),
                    ("export_order", "Can export orders"),
                    ("view_address", "Can see addresses"),
                ]
            },
        ),
        migrations.RemoveIndex(
            model_name="order",
            name="orders_refund_failed",
        ),
        migrations.AddField(
            model_name="order",
            name="charged_while_unpaid",
            field=models.BooleanField(
                db_default=False, help_text="Money arrived without making it paid, as after a cancel."
            ),
        ),
        migrations.AddField(
            model_name="order",
            name="dispute",
            field=models.CharField(
                choices=[("open", "open"), ("lost", "lost"), ("won", "won")], max_length=10, null=True
            ),
        ),
        migrations.AddField(
            model_name="order",
            name="disputed_amount",
            field=models.DecimalField(
                decimal_places=2, help_text="What disputes have taken and not given back.", max_digits=18, null=True
            ),
        ),
        migrations.AddField(
            model_name="order",
            name="metadata",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="order",
            name="previous_status",
            field=models.SmallIntegerField(null=True),
        ),
        migrations.AddField(
            model_name="order",
            name="refund_asked",
            field=models.BooleanField(db_default=False, help_text="Whether the shop has asked for a whole refund."),
        ),
        migrations.AddField(
            model_name="order",
            name="refund_status",
            field=models.CharField(
                choices=[("pending", "pending"), ("succeeded", "succeeded"), ("failed", "failed")],
                help_text="Of its whole refund, while that is held up.",
                max_length=10,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="order",
            name="ship_to",
            field=models.JSONField(null=True),
        ),
        migrations.AddField(
            model_name="order",
            name="shipping",
            field=models.DecimalField(decimal_places=2, help_text="Empty if nothing ships.", max_digits=14, null=True),
        ),
        migrations.AddField(
            model_name="order",
            name="sku",
            field=models.TextField(null=True),
        ),
        migrations.AddField(
            model_name="order",
            name="stored_line_items",
            field=models.JSONField(null=True),
        ),
        migrations.AlterField(
            model_name="order",
            name="goods",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.PROTECT,
                to="orders.goods",
            ),
        ),
        migrations.AlterField(
            model_name="order",
            name="quantity",
            field=models.IntegerField(help_text="Like the item, empty if there are several line items.", null=True),
        ),
        migrations.AlterField(
            model_name="order",
            name="version",
            field=models.SmallIntegerField(db_default=1, help_text="Rises with every change that the API shows."),
        ),
        migrations.RunSQL(STORE_WHAT_WAS_IMPLIED),
        migrations.RemoveField(
            model_name="order",
            name="disputed",
        ),
        migrations.AddIndex(
            model_name="order",
            index=models.Index(
                condition=models.Q(("refund_status__isnull", False)), fields=["order_sn"], name="orders_refund_held_up"
            ),
        ),
        migrations.AddField(
            model_name="adjustment",
            name="order",
            field=models.ForeignKey(
                db_column="order_sn",
                db_constraint=False,
                db_index=False,
                on_delete=django.db.models.deletion.PROTECT,
                related_name="adjustments",
                to="orders.order",
            ),
        ),
        migrations.AddIndex(
            model_name="adjustment",
            index=models.Index(
                condition=models.Q(("refund_status__in", ["pending", "failed"])),
                fields=["refund_status", "created_at"],
                name="adjustments_not_refunded",
            ),
        ),
        migrations.AddConstraint(
            model_name="adjustment",
            constraint=models.UniqueConstraint(fields=("order", "number"), name="one_adjustment_per_number"),
        ),
        migrations.AddConstraint(
            model_name="adjustment",
            constraint=models.UniqueConstraint(fields=("order", "idempotency_key"), name="one_adjustment_per_key"),
        ),
        migrations.AddConstraint(
            model_name="adjustment",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("paid_outside", False), ("refund__isnull", True), ("refund_status__isnull", True)),
                    models.Q(("refund__gt", 0), ("refund__isnull", False), ("refund_status__isnull", False)),
                    _connector="OR",
                ),
                name="only_refunds_have_a_status",
            ),
        ),
    ]
