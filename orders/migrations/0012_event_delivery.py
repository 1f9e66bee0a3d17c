from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("orders", "0011_line_items_and_adjustments")]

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
            name="Mark",
            fields=[
                ("name", models.CharField(max_length=100, primary_key=True, serialize=False)),
                ("at", models.DateTimeField()),
            ],
            options={"db_table": "mark", "abstract": False},
        ),
        migrations.AddField(
            model_name="webhook",
            name="low_priority",
            field=models.BooleanField(db_default=False, help_text="Posted only when no other event is due."),
        ),
        migrations.RemoveIndex(model_name="webhook", name="webhooks_waiting"),
        migrations.RunSQL(
            """
            UPDATE webhook SET low_priority = true
            WHERE status = 0 AND content ->> 'type' IN ('entry.passed', 'entry.ended')
            """,
            migrations.RunSQL.noop,
        ),
        migrations.AddIndex(
            model_name="webhook",
            index=models.Index(
                models.F("low_priority"),
                models.ExpressionWrapper(models.Q(("failures__gt", 0)), models.BooleanField()),
                models.F("next_try_at"),
                condition=models.Q(("status", 0)),
                name="webhooks_waiting",
            ),
        ),
    ]
