import django.contrib.postgres.functions
import django.db.models.functions.datetime
from django.db import migrations, models

ERASURE_ALSO_CLEARS_THE_NOTE = """
    CREATE OR REPLACE TRIGGER ledger_changes_only_by_erasure BEFORE UPDATE ON pay FOR EACH ROW
        WHEN (NOT (
            NEW.user_id ~ '^erased-[0-9a-f]{32}$' AND OLD.user_id !~ '^erased-[0-9a-f]{32}$'
            AND NEW.idempotency_key IS NULL AND to_jsonb(NEW) ->> 'note' IS NULL
            AND to_jsonb(NEW) - '{user_id,idempotency_key,note}'::text[]
                = to_jsonb(OLD) - '{user_id,idempotency_key,note}'::text[]
        ))
        EXECUTE FUNCTION refuse_ledger_change()
"""

# A dispute's money is what the ledger has booked for it. Types 7 and 8 are a withdrawal and its return.
STORE_THE_MONEY_OF_DISPUTES = """
    UPDATE checkout SET disputes = (
        SELECT jsonb_object_agg(ref, dispute || jsonb_build_object('withdrawn', withdrawn, 'returned', returned))
        FROM jsonb_each(disputes) AS each (ref, dispute), LATERAL (
            SELECT coalesce(sum(amount) FILTER (WHERE trantype = 7), 0)::text AS withdrawn,
                coalesce(sum(amount) FILTER (WHERE trantype = 8), 0)::text AS returned
            FROM pay WHERE provider_ref = ref COLLATE "C"
        ) AS booked
    )
    WHERE disputes <> '{}'
"""

STORE_THE_STATUS_OF_REFUNDS = """
    UPDATE checkout SET refund_status = CASE WHEN refund_problem IS NULL THEN 'succeeded'
        WHEN starts_with(refund_problem, 'refund_pending') THEN 'pending' ELSE 'failed' END
    WHERE refund_problem IS NOT NULL OR (payment_ref IS NOT NULL AND refunded >= paid)
"""

# Orders has yet to learn each dispute's state and money. State 3 is a declined attempt, which sends no report.
# A refund that a dispute blocked used to fail for good. The look-up makes it due again, unless the dispute is lost.
REPORT_DISPUTES_AGAIN = """
    UPDATE checkout SET revision = revision + 1, reply_at = now() WHERE disputes <> '{}' AND state <> 3 AND NOT orphaned;
    UPDATE checkout SET refund_tried = false, refund_failure = NULL, key_number = key_number + 1,
        look_at = now(), call = 'look_up', due_at = now()
    WHERE refund_failure = 'charge_disputed' AND refund_problem IS NOT NULL
"""


class Migration(migrations.Migration):
    dependencies = [("payments", "0008_one_index_of_users")]

    operations = [
        migrations.CreateModel(
            name="LeaseRow",
            fields=[
                ("job", models.CharField(max_length=50, primary_key=True, serialize=False)),
                ("holder", models.UUIDField()),
                ("until", models.DateTimeField()),
                ("server_started_at", models.DateTimeField(help_text="Identifies the server whose clock set `until`.")),
            ],
            options={"db_table": "lease", "abstract": False},
        ),
        migrations.CreateModel(
            name="PartialRefund",
            fields=[
                ("id", models.BigAutoField(auto_created=True, primary_key=True, serialize=False, verbose_name="ID")),
                ("order_sn", models.UUIDField()),
                ("number", models.IntegerField()),
                ("amount", models.DecimalField(decimal_places=2, max_digits=18)),
                ("paid_outside", models.BooleanField()),
                ("status", models.TextField(help_text="Pending, succeeded or failed.")),
                ("reason", models.TextField(help_text="Why it is pending, or failed.", null=True)),
                ("provider_ref", models.TextField(db_collation="C", null=True)),
                ("key_number", models.IntegerField(default=1, help_text="Ends the idempotency key.")),
                (
                    "number_reused",
                    models.BooleanField(default=False, help_text="Another refund has since come with its number."),
                ),
                ("created_at", models.DateTimeField(db_default=django.db.models.functions.datetime.Now())),
            ],
            options={"db_table": "partial_refund", "default_permissions": ()},
        ),
        migrations.AlterModelOptions(
            name="pay",
            options={
                "permissions": [("export_pay", "Can export ledger")],
                "verbose_name": "ledger entry",
                "verbose_name_plural": "ledger",
            },
        ),
        migrations.RemoveConstraint(model_name="pay", name="entry_fits_its_type"),
        migrations.RemoveField(model_name="providerstate", name="holder"),
        migrations.RemoveField(model_name="providerstate", name="lease_until"),
        migrations.AddField(
            model_name="checkout",
            name="first_tried_at",
            field=models.DateTimeField(help_text="When `open` was first called with this key.", null=True),
        ),
        migrations.AddField(
            model_name="checkout",
            name="line_items",
            field=models.JSONField(help_text="The name, quantity and price of each.", null=True),
        ),
        migrations.AddField(model_name="checkout", name="pay_within_seconds", field=models.IntegerField(null=True)),
        migrations.AddField(
            model_name="checkout",
            name="refund_status",
            field=models.TextField(help_text="Of the whole refund: pending, succeeded or failed.", null=True),
        ),
        migrations.AddField(
            model_name="checkout",
            name="ship_to",
            field=models.JSONField(help_text="The address that the buyer gave on the page.", null=True),
        ),
        migrations.AddField(
            model_name="checkout",
            name="ship_to_countries",
            field=models.JSONField(help_text="Set if the page asks for an address.", null=True),
        ),
        migrations.AddField(
            model_name="checkout",
            name="shipping",
            field=models.DecimalField(decimal_places=2, max_digits=18, null=True),
        ),
        migrations.AddField(
            model_name="pay",
            name="made_by",
            field=models.TextField(help_text="Who made a top-up or a correction.", null=True),
        ),
        migrations.AddField(
            model_name="pay",
            name="moved_at",
            field=models.DateTimeField(help_text="When the money moved, if the provider says so.", null=True),
        ),
        migrations.AddField(
            model_name="pay", name="note", field=models.TextField(help_text="Why they made it.", null=True)
        ),
        migrations.AddField(
            model_name="pay",
            name="refund_number",
            field=models.IntegerField(help_text="The number of the order's adjustment.", null=True),
        ),
        migrations.AddField(
            model_name="providerstate",
            name="broken",
            field=models.TextField(help_text="What the worker's check of the provider found.", null=True),
        ),
        migrations.AddField(
            model_name="providerstate",
            name="deployment",
            field=models.UUIDField(
                db_default=django.contrib.postgres.functions.RandomUUID(),
                help_text="Marks our sessions in a shared account.",
            ),
        ),
        migrations.AddField(model_name="providerstate", name="test_keys", field=models.BooleanField(db_default=False)),
        migrations.AlterField(
            model_name="checkout",
            name="disputes",
            field=models.JSONField(default=dict, help_text="The state of each, and the money that it moved."),
        ),
        migrations.AlterField(
            model_name="checkout",
            name="refund_problem",
            field=models.TextField(help_text="The words for a pending or failed one.", null=True),
        ),
        migrations.AlterField(
            model_name="pay",
            name="trantype",
            field=models.SmallIntegerField(
                choices=[
                    (1, "Charge"),
                    (2, "Refund"),
                    (3, "Void"),
                    (4, "Top-up"),
                    (5, "Late Payment"),
                    (6, "Failed Refund"),
                    (7, "Dispute"),
                    (8, "Dispute Won"),
                    (9, "Refund paid outside"),
                ]
            ),
        ),
        migrations.AlterField(
            model_name="providerstate",
            name="listed_until",
            field=models.DateTimeField(
                db_default=django.db.models.functions.datetime.Now(),
                help_text="The provider's changes up to then are among the notifications.",
            ),
        ),
        migrations.AddIndex(
            model_name="checkout",
            index=models.Index(condition=models.Q(("url__isnull", False)), fields=["id"], name="checkout_payable"),
        ),
        migrations.AddConstraint(
            model_name="pay",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("amount__gt", 0),
                        ("attempt__gt", 0),
                        ("attempt__isnull", False),
                        ("trantype", 1),
                        ("xid__isnull", False),
                    ),
                    models.Q(
                        ("amount__gt", 0),
                        ("attempt", 0),
                        ("attempt__isnull", False),
                        ("status", 0),
                        ("trantype__in", [2, 3]),
                        ("xid__isnull", False),
                    ),
                    models.Q(
                        ("amount__gt", 0),
                        ("attempt__isnull", True),
                        ("provider_ref__isnull", False),
                        ("status", 0),
                        ("trantype__in", [2, 5, 6, 7, 8]),
                        ("xid__isnull", False),
                    ),
                    models.Q(
                        ("amount__gt", 0),
                        ("attempt__isnull", True),
                        ("refund_number__isnull", False),
                        ("status", 0),
                        ("trantype__in", [2, 9]),
                        ("xid__isnull", False),
                    ),
                    models.Q(("status", 0), ("trantype", 4), ("xid__isnull", True)),
                    _connector="OR",
                ),
                name="entry_fits_its_type",
            ),
        ),
        migrations.AddConstraint(
            model_name="partialrefund",
            constraint=models.UniqueConstraint(fields=("order_sn", "number"), name="one_refund_per_number"),
        ),
        migrations.RunSQL(
            [
                ERASURE_ALSO_CLEARS_THE_NOTE,
                STORE_THE_MONEY_OF_DISPUTES,
                STORE_THE_STATUS_OF_REFUNDS,
                REPORT_DISPUTES_AGAIN,
            ],
            migrations.RunSQL.noop,
        ),
    ]
