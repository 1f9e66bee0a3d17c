from django.db import migrations, models

TERMS = [
    "price",
    "shipping",
    "pay_within_seconds",
    "max_unpaid_orders",
    "starts_at",
    "ends_at",
    "paused",
    "listed",
    "line",
]

TAKE_THE_TERM_IF_ALL_ITEMS_AGREE = """
    UPDATE drops SET {term} = agreed.{term}
    FROM (
        SELECT drop_id, {term}, count(*) OVER (PARTITION BY drop_id) AS variants
        FROM goods WHERE drop_id IS NOT NULL GROUP BY drop_id, {term}
    ) AS agreed
    WHERE agreed.drop_id = drops.id AND agreed.variants = 1
"""


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0014_stored_prices"),
    ]

    operations = [
        migrations.AddField(
            model_name="drop",
            name="ends_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="drop",
            name="line",
            field=models.CharField(
                blank=True,
                choices=[("raffle", "raffle"), ("waitlist", "waiting list")],
                help_text="A raffle is drawn when the sale starts.",
                max_length=10,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="drop",
            name="listed",
            field=models.BooleanField(
                db_default=True,
                default=True,
                help_text="Unlisted, the item can be seen and bought only with the service key.",
            ),
        ),
        migrations.AddField(
            model_name="drop",
            name="max_unpaid_orders",
            field=models.IntegerField(
                blank=True, help_text="Orders that one buyer may leave unpaid, closed ones included.", null=True
            ),
        ),
        migrations.AddField(
            model_name="drop",
            name="paused",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.AddField(
            model_name="drop",
            name="pay_within_seconds",
            field=models.IntegerField(
                blank=True, help_text="The time to pay. Empty takes SECKILL_PAY_WITHIN_SECONDS.", null=True
            ),
        ),
        migrations.AddField(
            model_name="drop",
            name="price",
            field=models.DecimalField(blank=True, decimal_places=2, max_digits=14, null=True),
        ),
        migrations.AddField(
            model_name="drop",
            name="requires_card",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="An order or entry must bring a saved card, which is then charged.",
            ),
        ),
        migrations.AddField(
            model_name="drop",
            name="shipping",
            field=models.DecimalField(
                blank=True,
                decimal_places=2,
                help_text="0 if it ships free. Empty if nothing ships.",
                max_digits=14,
                null=True,
            ),
        ),
        migrations.AddField(
            model_name="drop",
            name="starts_at",
            field=models.DateTimeField(blank=True, null=True),
        ),
        migrations.AddField(
            model_name="goods",
            name="requires_card",
            field=models.BooleanField(
                db_default=False,
                default=False,
                help_text="An order or entry must bring a saved card, which is then charged.",
            ),
        ),
        migrations.AlterField(
            model_name="goods",
            name="paused",
            field=models.BooleanField(db_default=False, default=False),
        ),
        migrations.RunSQL(
            [TAKE_THE_TERM_IF_ALL_ITEMS_AGREE.format(term=term) for term in TERMS], migrations.RunSQL.noop
        ),
    ]
