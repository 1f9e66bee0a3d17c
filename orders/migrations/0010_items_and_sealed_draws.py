from django.contrib.postgres.fields import ArrayField
from django.db import migrations, models

DRAW_RULES = [
    ("unsealed", "the seed"),
    ("sealed", "the seed and the list of entries"),
    ("beacon", "the seed, the list of entries and a drand round"),
]

# `position` still holds the turn: negative in a draw, by the first bits of the entry's key, and from 1 by arrival.
# A waiting entry was to pay the item's price at its turn, so it keeps the price of today.
CONVERT_LINES = """
    UPDATE goods SET draw_rule = 'unsealed', placed_through = CASE WHEN drawn_at IS NULL THEN 0 ELSE entries_in_draw END
    WHERE secret_seed IS NOT NULL;

    UPDATE goods SET smallest_entry = (SELECT min(quantity) FROM entries WHERE goods_id = goods.id AND status = 0)
    WHERE waiting > 0;

    INSERT INTO entry_key (user_id, key, entry_id, request)
    SELECT user_id, idempotency_key, entry_id, goods_id || ':' || quantity FROM entries
    WHERE idempotency_key IS NOT NULL;

    UPDATE entries AS e SET in_draw = coalesce(e.position < 0, false),
        version = CASE WHEN e.status = 0 THEN 1 ELSE 2 END,
        price = coalesce((SELECT amount / quantity FROM orders WHERE order_sn = e.order_sn), g.price),
        position = CASE WHEN e.position > 0 THEN g.entries_in_draw + e.position
            WHEN e.position < 0 AND g.drawn_at IS NOT NULL THEN ranked.rank
        END
    FROM goods AS g, (
        SELECT entry_id, row_number() OVER (PARTITION BY goods_id ORDER BY position) AS rank FROM entries
    ) AS ranked
    WHERE g.id = e.goods_id AND ranked.entry_id = e.entry_id;

    INSERT INTO drawn_order (goods_id, first_position, first_key, entry_ids)
    SELECT goods_id, first_position, sha256(convert_to(secret_seed || ':' || entry_ids[1], 'UTF8')), entry_ids
    FROM goods JOIN (
        SELECT goods_id, min(position) AS first_position, array_agg(entry_id ORDER BY position) AS entry_ids
        FROM entries WHERE in_draw AND position IS NOT NULL GROUP BY goods_id, (position - 1) / 100
    ) AS drawn ON goods_id = id
"""


def key_of(*fields: str) -> models.CompositePrimaryKey:
    return models.CompositePrimaryKey(*fields, blank=True, editable=False, primary_key=True, serialize=False)


class Migration(migrations.Migration):
    dependencies = [("orders", "0009_dead_letter_compression")]

    operations = [
        migrations.AddField(
            "goods",
            "sku",
            models.CharField("SKU", max_length=200, null=True, blank=True, help_text="The shop's own code for it."),
        ),
        migrations.AddField(
            "goods",
            "shipping",
            models.DecimalField(
                max_digits=14,
                decimal_places=2,
                null=True,
                blank=True,
                help_text="0 if it ships free. Empty if nothing ships.",
            ),
        ),
        migrations.AddField(
            "goods",
            "pay_within_seconds",
            models.IntegerField(
                null=True, blank=True, help_text="The time to pay. Empty takes SECKILL_PAY_WITHIN_SECONDS."
            ),
        ),
        migrations.AddConstraint(
            "goods", models.CheckConstraint(condition=models.Q(shipping__gte=0), name="item_shipping_never_negative")
        ),
        migrations.AddConstraint(
            "goods", models.CheckConstraint(condition=models.Q(pay_within_seconds__gt=0), name="time_to_pay_positive")
        ),
        migrations.AddConstraint(
            "goods",
            models.UniqueConstraint(fields=["sku"], condition=models.Q(sku__isnull=False), name="one_item_per_sku"),
        ),
        migrations.RemoveConstraint("goods", "sale_ends_after_it_starts"),
        migrations.AddConstraint(
            "goods",
            models.CheckConstraint(
                condition=models.Q(ends_at__gt=models.F("starts_at")) | models.Q(line="raffle", line__isnull=False),
                name="sale_ends_after_it_starts",
            ),
        ),
        migrations.AddField("goods", "smallest_entry", models.IntegerField(null=True, editable=False)),
        migrations.AddField("goods", "placed_through", models.BigIntegerField(default=0, db_default=0, editable=False)),
        migrations.AddField(
            "goods",
            "draw_rule",
            models.CharField(max_length=10, choices=DRAW_RULES, default="sealed", db_default="sealed", editable=False),
        ),
        migrations.AddField("goods", "entries_hash", models.CharField(max_length=64, null=True, editable=False)),
        migrations.AddField("goods", "draw_round", models.BigIntegerField(null=True, editable=False)),
        migrations.AddField("goods", "draw_beacon", models.CharField(max_length=96, null=True, editable=False)),
        migrations.DeleteModel("DrawMark"),
        migrations.CreateModel(
            "DrawnOrder",
            [
                ("pk", key_of("goods_id", "first_position")),
                ("goods_id", models.BigIntegerField()),
                ("first_position", models.BigIntegerField()),
                ("first_key", models.BinaryField()),
                ("entry_ids", ArrayField(models.UUIDField())),
            ],
            {"db_table": "drawn_order", "default_permissions": ()},
        ),
        migrations.AddIndex("drawnorder", models.Index(fields=["goods_id", "first_key"], name="drawn_order_by_key")),
        migrations.CreateModel(
            "EntryKey",
            [
                ("pk", key_of("user_id", "key")),
                ("user_id", models.CharField(max_length=255, db_collation="C")),
                ("key", models.CharField(max_length=255, db_collation="C")),
                ("entry_id", models.UUIDField()),
                ("request", models.TextField()),
            ],
            {"db_table": "entry_key", "default_permissions": ()},
        ),
        migrations.AlterModelOptions(
            "entry",
            {
                "verbose_name_plural": "entries",
                "permissions": [("cancel_entry", "Can cancel entry"), ("export_entry", "Can export entries")],
            },
        ),
        migrations.RemoveIndex("entry", "entries_waiting"),
        migrations.RemoveConstraint("entry", "one_entry_per_turn"),
        migrations.RemoveConstraint("entry", "one_entry_per_key"),
        migrations.RenameField("entry", "turn", "position"),
        migrations.AlterField("entry", "position", models.BigIntegerField(null=True)),
        migrations.AddField("entry", "version", models.IntegerField(db_default=1)),
        migrations.AddField("entry", "price", models.DecimalField(max_digits=14, decimal_places=2, null=True)),
        migrations.AddField("entry", "shipping", models.DecimalField(max_digits=14, decimal_places=2, null=True)),
        migrations.AddField("entry", "shipping_is_fixed", models.BooleanField(db_default=False)),
        migrations.AddField("entry", "reference", models.CharField(max_length=200, null=True)),
        migrations.AddField("entry", "ship_to", models.JSONField(null=True)),
        migrations.AddField("entry", "metadata", models.JSONField(null=True)),
        migrations.AddField("entry", "in_draw", models.BooleanField(db_default=False)),
        migrations.AddField(
            "entry",
            "cancelled_by",
            models.CharField(
                max_length=10, choices=[("buyer", "Buyer"), ("shop", "Shop"), ("staff", "Staff")], null=True
            ),
        ),
        migrations.AddField("entry", "cancelled_by_name", models.CharField(max_length=150, null=True)),
        migrations.AddField("entry", "barred", models.BooleanField(db_default=False)),
        migrations.RunSQL(CONVERT_LINES),
        migrations.RemoveField("entry", "idempotency_key"),
        migrations.AlterField("entry", "price", models.DecimalField(max_digits=14, decimal_places=2)),
        migrations.AddIndex(
            "entry",
            models.Index(
                fields=["goods", "quantity", "position"], condition=models.Q(status=0), name="entries_waiting"
            ),
        ),
        migrations.AddIndex("entry", models.Index(fields=["user_id"], name="entries_of_buyer")),
        migrations.AddIndex(
            "entry",
            models.Index(
                fields=["user_id"],
                condition=models.Q(status=3, in_draw=False, position__isnull=True) | models.Q(barred=True),
                name="entries_withdrawn_or_barred",
            ),
        ),
        migrations.AddConstraint(
            "entry", models.UniqueConstraint(fields=["goods", "position"], name="one_entry_per_position")
        ),
    ]
