from django.db import migrations, models

# An order's statuses: 1 paid, 3 closed, 4 reversing, 5 refunded. A message's: 0 pending, 2 and 3 finished.
# These rows are as good as the flags allow. For card orders, payments then reports the true ones.

# Payments knows these by their number. One that failed because its number was taken is not the row that it has.
COPY_REFUNDS_OF_ADJUSTMENTS = """
    INSERT INTO refund (order_sn, key, source, number, amount, status, reason, created_at, failed_at, reported, stray)
    SELECT order_sn, CASE WHEN failure_reason = 'number_used_before' THEN 'reused-' ELSE '' END || number,
        CASE WHEN paid_outside THEN 'outside' ELSE 'shop' END, number, refund, refund_status, failure_reason, created_at,
        CASE WHEN refund_status = 'failed' THEN coalesce(answered_at, created_at) END,
        refund_status <> 'pending' OR NOT EXISTS (
            SELECT FROM local_message WHERE message_id = a.order_sn || ':adjust:' || a.number AND status NOT IN (2, 3)
        ), false
    FROM adjustment AS a WHERE refund IS NOT NULL
"""

SPELL_OUT_WHOLE_AMOUNTS = """
    UPDATE orders SET refunded_amount = CASE status WHEN 5 THEN amount ELSE 0 END
    WHERE refunded_amount IS NULL AND (side_status = 5 OR report_revision > 0)
"""

COPY_WHOLE_REFUNDS = """
    INSERT INTO refund (order_sn, key, source, amount, status, reason, words, created_at, failed_at, reported, stray)
    SELECT order_sn, CASE WHEN was_asked THEN 'rest-' || refund_retries ELSE 'whole-0' END,
        CASE WHEN o.status = 3 THEN 'late_payment' WHEN was_asked THEN 'shop' ELSE 'provider' END,
        greatest(0, CASE stands WHEN 'succeeded' THEN refunded - parts.succeeded ELSE amount - refunded - parts.pending END),
        stands, CASE WHEN refund_status IS NOT NULL THEN regexp_replace(failure_reason, '^refund_(pending|failed): ', '') END,
        CASE WHEN refund_status IS NOT NULL THEN failure_reason END,
        at, CASE stands WHEN 'failed' THEN at END, refund_status IS NOT NULL OR stands = 'succeeded', false
    FROM orders AS o, LATERAL (
        SELECT coalesce(refunded_amount, 0) AS refunded, refund_asked OR refund_retries > 0 OR o.status = 4 AS was_asked
    ) AS flags, LATERAL (
        SELECT coalesce(sum(amount) FILTER (WHERE status = 'succeeded'), 0) AS succeeded, max(created_at) AS last_at,
            coalesce(sum(amount) FILTER (WHERE status = 'pending'), 0) AS pending
        FROM refund WHERE order_sn = o.order_sn
    ) AS parts, LATERAL (
        SELECT CASE WHEN refund_status IS NOT NULL THEN refund_status
            WHEN o.status = 4 OR refund_retries > 0 AND refunded + coalesce(disputed_amount, 0) < amount THEN 'pending'
            ELSE 'succeeded' END AS stands,
            greatest(coalesce(finished_at, now()), parts.last_at) AS at
    ) AS whole
    WHERE refund_asked OR refund_retries > 0 OR refund_status IS NOT NULL OR o.status = 4 AND paid_at IS NOT NULL
"""

COPY_OTHER_REFUNDS = """
    INSERT INTO refund (order_sn, key, source, amount, status, created_at, reported, stray)
    SELECT order_sn, 'total-0', CASE WHEN status = 3 THEN 'late_payment' WHEN paid_at IS NULL THEN 'shop' ELSE 'provider' END,
        refunded_amount - known, 'succeeded', coalesce(paid_at, finished_at, created_at), true, false
    FROM orders AS o,
        LATERAL (SELECT coalesce(sum(amount), 0) AS known FROM refund WHERE order_sn = o.order_sn AND status = 'succeeded') AS rows
    WHERE refunded_amount > known
"""

STORE_FIGURES = """
    UPDATE orders AS o SET refund_pending = nullif(greatest(0, least(r.pending, amount - coalesce(refunded_amount, 0))), 0),
        refund_owed = nullif(greatest(0, least(
            CASE WHEN o.status = 1 THEN r.not_asked_again WHEN r.has_failed THEN amount ELSE 0 END,
            amount - coalesce(refunded_amount, 0) - coalesce(disputed_amount, 0) - r.pending
        )), 0),
        refund_problem = CASE WHEN refund_status IS NOT NULL THEN failure_reason END,
        failure_reason = CASE WHEN refund_status IS NULL THEN failure_reason END
    FROM (
        SELECT order_sn, coalesce(sum(amount) FILTER (WHERE status = 'pending'), 0) AS pending,
            bool_or(status = 'failed') AS has_failed,
            coalesce(sum(amount) FILTER (WHERE status = 'failed' AND NOT EXISTS (
                SELECT FROM refund AS later WHERE later.order_sn = a.order_sn AND later.created_at > a.failed_at
            )), 0) AS not_asked_again
        FROM refund AS a WHERE status <> 'succeeded' GROUP BY order_sn
    ) AS r
    WHERE o.order_sn = r.order_sn AND NOT (o.status = 3 AND paid_at IS NOT NULL)
"""

# A report could finish a reversal that it did not answer, which left the order reversing for good.
ASK_AGAIN = """
    UPDATE local_message AS m SET status = 0, retry_count = 0, next_retry_time = now() FROM refund AS a
    WHERE a.number IS NULL AND NOT a.reported AND m.status IN (2, 3)
        AND m.message_id = a.order_sn || CASE a.key WHEN 'rest-0' THEN ':reverse:1' ELSE ':refund:' || substr(a.key, 6) END
"""


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0015_drops_keep_their_terms"),
    ]

    operations = [
        migrations.CreateModel(
            name="Refund",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("order_sn", models.UUIDField()),
                (
                    "key",
                    models.TextField(
                        db_collation="C", help_text="What both services call it. It is unique within its order."
                    ),
                ),
                (
                    "source",
                    models.TextField(
                        choices=[
                            ("shop", "shop"),
                            ("provider", "provider"),
                            ("outside", "outside"),
                            ("late_payment", "late_payment"),
                        ]
                    ),
                ),
                ("number", models.IntegerField(help_text="Of the adjustment that asked for it.", null=True)),
                (
                    "amount",
                    models.DecimalField(
                        decimal_places=2, help_text="Zero if the rest proved to be nothing.", max_digits=18
                    ),
                ),
                ("status", models.TextField(default="pending")),
                ("reason", models.TextField(help_text="Why it is pending, or has failed.", null=True)),
                ("created_at", models.DateTimeField()),
                ("failed_at", models.DateTimeField(null=True)),
                (
                    "reported",
                    models.BooleanField(default=False, help_text="Payments has it. Until then, a request asks for it."),
                ),
                (
                    "stray",
                    models.BooleanField(default=False, help_text="It is of a payment on a declined attempt's page."),
                ),
                (
                    "words",
                    models.TextField(
                        help_text="An outside service's own text for the order's `failureReason`.", null=True
                    ),
                ),
            ],
            options={
                "db_table": "refund",
                "ordering": ["created_at", "id"],
                "abstract": False,
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="order",
            name="refund_owed",
            field=models.DecimalField(
                decimal_places=2,
                help_text="Of failed refunds that no later one has made good.",
                max_digits=18,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="order",
            name="refund_pending",
            field=models.DecimalField(decimal_places=2, help_text="On its way back.", max_digits=18, null=True),
        ),
        migrations.AddField(
            model_name="order",
            name="refund_problem",
            field=models.TextField(help_text="The API shows it in place of the failure reason.", null=True),
        ),
        migrations.AddField(
            model_name="order",
            name="stray_amount",
            field=models.DecimalField(
                decimal_places=2,
                help_text="Paid on the pages of declined attempts, and not yet given back.",
                max_digits=18,
                null=True,
            ),
        ),
        migrations.AlterField(
            model_name="order",
            name="refunded_amount",
            field=models.DecimalField(
                decimal_places=2,
                help_text="Empty until payments has said anything of its payment's refunds or disputes.",
                max_digits=18,
                null=True,
            ),
        ),
        migrations.RunSQL(
            [
                COPY_REFUNDS_OF_ADJUSTMENTS,
                SPELL_OUT_WHOLE_AMOUNTS,
                COPY_WHOLE_REFUNDS,
                COPY_OTHER_REFUNDS,
                STORE_FIGURES,
                ASK_AGAIN,
            ]
        ),
        migrations.RemoveConstraint(
            model_name="adjustment",
            name="only_refunds_have_a_status",
        ),
        migrations.RemoveIndex(
            model_name="adjustment",
            name="adjustments_not_refunded",
        ),
        migrations.RemoveIndex(
            model_name="order",
            name="orders_refund_held_up",
        ),
        migrations.RemoveField(
            model_name="adjustment",
            name="answered_at",
        ),
        migrations.RemoveField(
            model_name="adjustment",
            name="failure_reason",
        ),
        migrations.RemoveField(
            model_name="adjustment",
            name="paid_outside",
        ),
        migrations.RemoveField(
            model_name="adjustment",
            name="refund",
        ),
        migrations.RemoveField(
            model_name="adjustment",
            name="refund_status",
        ),
        migrations.RemoveField(
            model_name="order",
            name="refund_asked",
        ),
        migrations.RemoveField(
            model_name="order",
            name="refund_retries",
        ),
        migrations.RemoveField(
            model_name="order",
            name="refund_status",
        ),
        migrations.AddIndex(
            model_name="order",
            index=models.Index(
                condition=models.Q(("refund_owed__isnull", False)), fields=["order_sn"], name="orders_refund_owed"
            ),
        ),
        migrations.AddConstraint(
            model_name="refund",
            constraint=models.UniqueConstraint(fields=("order_sn", "key"), name="orders_one_refund_per_key"),
        ),
    ]
