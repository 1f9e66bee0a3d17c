import django.db.models.deletion
from django.db import migrations, models

# Nobody kept the names under which items were sold, so orders get today's. An item's id serves as that of its name.
PRICE_PLAIN_ORDERS = """
    INSERT INTO item_name (id, name) SELECT id, name FROM goods;
    UPDATE orders SET item_name_id = goods_id, price = round((amount - coalesce(shipping, 0)) / quantity, 2)
    WHERE stored_line_items IS NULL
"""

# An order that paid shipping ships the items that ship today, or all of them if none does. So does a replacement.
COMPLETE_STORED_LINE_ITEMS = """
    UPDATE orders AS o SET stored_line_items = (
        SELECT jsonb_agg(fields || jsonb_build_object(
            'name', name,
            'price_is_given', false,
            'ships', CASE WHEN o.shipping IS NULL THEN ships AND fields -> 'ordered' = '0'
                ELSE ships OR NOT any_ships END
        ) ORDER BY position)
        FROM (
            SELECT fields, position, coalesce(g.name, '') AS name, g.shipping IS NOT NULL AS ships,
                bool_or(g.shipping IS NOT NULL) OVER () AS any_ships
            FROM jsonb_array_elements(o.stored_line_items) WITH ORDINALITY AS stored (fields, position)
                LEFT JOIN goods AS g ON g.id = (fields ->> 'goods_id')::bigint
        ) AS li
    )
    WHERE stored_line_items IS NOT NULL
"""

# A caller's Idempotency-Key is ASCII, so it cannot hold the middle dot.
MOVE_THE_KEYS_OF_ENTRIES = """
    UPDATE orders AS o SET idempotency_key = 'entry\N{MIDDLE DOT}' || e.entry_id
    FROM entries AS e WHERE e.order_sn = o.order_sn AND o.idempotency_key = 'entry:' || e.entry_id
"""


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0013_fuller_message_pages"),
    ]

    operations = [
        migrations.CreateModel(
            name="ItemName",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=200)),
            ],
            options={
                "db_table": "item_name",
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="entry",
            name="price_is_fixed",
            field=models.BooleanField(db_default=False),
        ),
        migrations.AddField(
            model_name="order",
            name="price",
            field=models.DecimalField(decimal_places=2, max_digits=14, null=True),
        ),
        migrations.AddField(
            model_name="order",
            name="price_is_given",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="order",
            name="item_name",
            field=models.ForeignKey(
                db_constraint=False,
                db_index=False,
                null=True,
                on_delete=django.db.models.deletion.DO_NOTHING,
                to="orders.itemname",
            ),
        ),
        migrations.RunSQL([PRICE_PLAIN_ORDERS, COMPLETE_STORED_LINE_ITEMS, MOVE_THE_KEYS_OF_ENTRIES]),
    ]
