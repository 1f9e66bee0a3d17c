import datetime

import django.db.models.expressions
import django.db.models.lookups
from django.db import migrations, models

# Nobody noted when a whole refund was asked for, so its end must do, or this moment if it has not ended.
NOTE_WITHDRAWALS = """
    UPDATE orders SET withdrawn_at = coalesce(finished_at, now()) WHERE paid_at IS NOT NULL AND status <> 1
"""


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0017_cards_and_identities_of_entries"),
    ]

    operations = [
        migrations.AddField(
            model_name="adjustment",
            name="corrected",
            field=models.JSONField(db_default=[], help_text="Which of `shipTo` and `metadata` it replaced."),
        ),
        migrations.AddField(
            model_name="adjustment",
            name="correction_digest",
            field=models.CharField(help_text="Tells a repeat, and copies no address.", max_length=64, null=True),
        ),
        migrations.AddField(
            model_name="order",
            name="paid_late_at",
            field=models.GeneratedField(
                db_persist=True,
                expression=models.Case(
                    models.When(
                        models.Q(
                            django.db.models.lookups.Range(
                                django.db.models.expressions.CombinedExpression(
                                    models.F("paid_at"), "-", models.F("created_at")
                                ),
                                (datetime.timedelta(0), datetime.timedelta(seconds=3600)),
                            ),
                            _negated=True,
                        ),
                        then=models.F("paid_at"),
                    )
                ),
                output_field=models.DateTimeField(null=True),
            ),
        ),
        migrations.AddField(
            model_name="order",
            name="withdrawn_at",
            field=models.DateTimeField(
                help_text="When it stopped being paid, and so should not be shipped.", null=True
            ),
        ),
        migrations.AddIndex(
            model_name="adjustment",
            index=models.Index(fields=["created_at"], name="adjustments_by_time"),
        ),
        migrations.AddIndex(
            model_name="order",
            index=models.Index(
                condition=models.Q(("paid_late_at__isnull", False)), fields=["paid_late_at"], name="orders_paid_late"
            ),
        ),
        migrations.AddIndex(
            model_name="order",
            index=models.Index(
                condition=models.Q(("withdrawn_at__isnull", False)), fields=["withdrawn_at"], name="orders_withdrawn"
            ),
        ),
        migrations.RunSQL(NOTE_WITHDRAWALS),
    ]
