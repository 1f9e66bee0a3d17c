import django.contrib.postgres.fields
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0016_refunds_as_rows"),
    ]

    operations = [
        migrations.CreateModel(
            name="EntryIdentity",
            fields=[
                ("hash", models.UUIDField(primary_key=True, serialize=False)),
                ("entry_id", models.UUIDField()),
            ],
            options={
                "db_table": "entry_identity",
                "default_permissions": (),
            },
        ),
        migrations.AddField(
            model_name="entry",
            name="card_id",
            field=models.UUIDField(null=True),
        ),
        migrations.AddField(
            model_name="entry",
            name="identities",
            field=django.contrib.postgres.fields.ArrayField(base_field=models.UUIDField(), null=True, size=None),
        ),
    ]
