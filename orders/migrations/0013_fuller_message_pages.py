from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("orders", "0012_event_delivery")]

    operations = [
        # Most rows are now events, which are written once. Half-empty pages would double their storage.
        migrations.RunSQL(
            "ALTER TABLE local_message SET (fillfactor = 95)", "ALTER TABLE local_message SET (fillfactor = 45)"
        ),
    ]
