from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [
        ("orders", "0007_drops_and_lines"),
    ]

    operations = [
        migrations.RemoveConstraint(
            model_name="entry",
            name="one_waiting_entry",
        ),
        migrations.AddConstraint(
            model_name="entry",
            constraint=models.UniqueConstraint(
                condition=models.Q(("finished_at__isnull", True)), fields=("user_id", "goods"), name="one_waiting_entry"
            ),
        ),
        migrations.AddConstraint(
            model_name="entry",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(("status", 0), ("finished_at__isnull", True)),
                    models.Q(
                        models.Q(("status", 0), _negated=True), models.Q(("finished_at__isnull", True), _negated=True)
                    ),
                    _connector="OR",
                ),
                name="only_waiting_entries_are_open",
            ),
        ),
    ]
