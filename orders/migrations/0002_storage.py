from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("orders", "0001_initial")]

    operations = [
        # Room on the page for the paid version of every order, so that paying touches no index.
        migrations.RunSQL("ALTER TABLE orders SET (fillfactor = 45)", "ALTER TABLE orders RESET (fillfactor)"),
        # Likewise for the next version of every message, which is then logged as a difference and not whole.
        migrations.RunSQL(
            "ALTER TABLE local_message SET (fillfactor = 45)", "ALTER TABLE local_message RESET (fillfactor)"
        ),
        # Senders read past dead index entries until a vacuum, which by default waits for a fifth of the table.
        migrations.RunSQL(
            "ALTER TABLE local_message SET (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 200000)",
            "ALTER TABLE local_message RESET (autovacuum_vacuum_scale_factor, autovacuum_vacuum_threshold)",
        ),
    ]
