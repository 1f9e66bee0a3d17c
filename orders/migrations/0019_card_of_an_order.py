from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0018_delivery"),
    ]

    operations = [
        migrations.AddField(
            model_name="order",
            name="card_id",
            field=models.UUIDField(help_text="The saved card of its first attempt.", null=True),
        ),
    ]
