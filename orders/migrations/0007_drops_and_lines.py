import django.db.models.deletion
import django.db.models.functions.datetime
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0006_webhooks"),
    ]

    operations = [
        migrations.CreateModel(
            name="DrawMark",
            fields=[
                (
                    "pk",
                    models.CompositePrimaryKey(
                        "goods_id", "turn", blank=True, editable=False, primary_key=True, serialize=False
                    ),
                ),
                ("goods_id", models.BigIntegerField()),
                ("turn", models.BigIntegerField()),
                ("entries_before", models.BigIntegerField()),
            ],
            options={
                "db_table": "draw_mark",
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Drop",
            fields=[
                ("id", models.BigIntegerField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=200)),
                (
                    "limit_per_user",
                    models.IntegerField(
                        blank=True, help_text="Units that one buyer may hold of all its items together.", null=True
                    ),
                ),
                (
                    "limit_since",
                    models.DateTimeField(
                        db_default=django.db.models.functions.datetime.Now(),
                        editable=False,
                        help_text="When the limit last changed or an item last joined.",
                    ),
                ),
            ],
            options={
                "db_table": "drops",
            },
        ),
        migrations.CreateModel(
            name="Entry",
            fields=[
                ("entry_id", models.UUIDField(primary_key=True, serialize=False)),
                ("user_id", models.CharField(db_collation="C", max_length=255)),
                ("quantity", models.IntegerField()),
                (
                    "status",
                    models.SmallIntegerField(
                        choices=[(0, "waiting"), (1, "served"), (2, "passed"), (3, "cancelled"), (4, "ended")],
                        db_default=0,
                    ),
                ),
                ("turn", models.BigIntegerField(editable=False, null=True)),
                ("order_sn", models.UUIDField(null=True)),
                ("reason", models.CharField(max_length=200, null=True)),
                ("idempotency_key", models.CharField(db_collation="C", max_length=255, null=True)),
                ("created_at", models.DateTimeField()),
                ("finished_at", models.DateTimeField(null=True)),
            ],
            options={
                "verbose_name_plural": "entries",
                "db_table": "entries",
                "permissions": [("cancel_entry", "Can cancel entry")],
            },
        ),
        migrations.AddField(
            model_name="goods",
            name="drawn_at",
            field=models.DateTimeField(editable=False, null=True),
        ),
        migrations.AddField(
            model_name="goods",
            name="drop_id",
            field=models.BigIntegerField(blank=True, help_text="The drop whose limit it shares.", null=True),
        ),
        migrations.AddField(
            model_name="goods",
            name="entries_by_arrival",
            field=models.BigIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="goods",
            name="entries_in_draw",
            field=models.BigIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="goods",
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
            model_name="goods",
            name="listed",
            field=models.BooleanField(
                db_default=True,
                default=True,
                help_text="Unlisted, the item can be seen and bought only with the service key.",
            ),
        ),
        migrations.AddField(
            model_name="goods",
            name="secret_seed",
            field=models.CharField(editable=False, max_length=64, null=True),
        ),
        migrations.AddField(
            model_name="goods",
            name="sold_out_at",
            field=models.DateTimeField(editable=False, null=True, verbose_name="first sold out"),
        ),
        migrations.AddField(
            model_name="goods",
            name="waiting",
            field=models.BigIntegerField(db_default=0, default=0, editable=False),
        ),
        migrations.AddField(
            model_name="stockmovement",
            name="made_by",
            field=models.CharField(help_text="The operator, if it came from the admin.", max_length=150, null=True),
        ),
        migrations.AddIndex(
            model_name="goods",
            index=models.Index(
                condition=models.Q(("drop_id__isnull", False)), fields=["drop_id"], name="goods_of_drop"
            ),
        ),
        migrations.AddIndex(
            model_name="goods",
            index=models.Index(condition=models.Q(("line__isnull", False)), fields=["line"], name="goods_with_line"),
        ),
        migrations.AddConstraint(
            model_name="goods",
            constraint=models.CheckConstraint(
                condition=models.Q(("line__in", ["raffle", "waitlist"])), name="line_known"
            ),
        ),
        migrations.AddConstraint(
            model_name="goods",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("waiting", 0), models.Q(("line__isnull", False), ("waiting__gt", 0)), _connector="OR"
                ),
                name="waiting_only_in_a_line",
            ),
        ),
        migrations.AddConstraint(
            model_name="goods",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("line", "raffle"), _negated=True),
                    models.Q(("secret_seed__isnull", False), ("starts_at__isnull", False)),
                    _connector="OR",
                ),
                name="raffles_have_start_and_seed",
            ),
        ),
        migrations.AddConstraint(
            model_name="drop",
            constraint=models.CheckConstraint(
                condition=models.Q(("limit_per_user__gt", 0)), name="drop_limit_positive"
            ),
        ),
        migrations.AddField(
            model_name="entry",
            name="goods",
            field=models.ForeignKey(
                db_constraint=False, db_index=False, on_delete=django.db.models.deletion.PROTECT, to="orders.goods"
            ),
        ),
        migrations.AddIndex(
            model_name="entry",
            index=models.Index(
                condition=models.Q(("status", 0)), fields=["goods", "quantity", "turn"], name="entries_waiting"
            ),
        ),
        migrations.AddConstraint(
            model_name="entry",
            constraint=models.UniqueConstraint(fields=("goods", "turn"), name="one_entry_per_turn"),
        ),
        migrations.AddConstraint(
            model_name="entry",
            constraint=models.UniqueConstraint(
                condition=models.Q(("status", 0)), fields=("user_id", "goods"), name="one_waiting_entry"
            ),
        ),
        migrations.AddConstraint(
            model_name="entry",
            constraint=models.UniqueConstraint(fields=("user_id", "idempotency_key"), name="one_entry_per_key"),
        ),
        migrations.AddConstraint(
            model_name="entry",
            constraint=models.CheckConstraint(condition=models.Q(("quantity__gt", 0)), name="entry_is_for_something"),
        ),
        migrations.AddConstraint(
            model_name="entry",
            constraint=models.CheckConstraint(
                condition=models.Q(("status__in", [0, 1, 2, 3, 4])), name="entry_status_known"
            ),
        ),
        migrations.AddConstraint(
            model_name="entry",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("status", 1), ("order_sn__isnull", False)),
                    models.Q(models.Q(("status", 1), _negated=True), ("order_sn__isnull", True)),
                    _connector="OR",
                ),
                name="served_entries_have_an_order",
            ),
        ),
        migrations.RunSQL(
            "ALTER TABLE goods ADD CONSTRAINT drop_exists FOREIGN KEY (drop_id) REFERENCES drops",
            "ALTER TABLE goods DROP CONSTRAINT drop_exists",
        ),
    ]
