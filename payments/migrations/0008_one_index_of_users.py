from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("payments", "0007_dead_letter_compression")]

    # Django adds this index for LIKE, which the primary key serves under the C collation. With both, a charge
    # finds its user in one to lock the row and in the other to change it.
    operations = [migrations.RunSQL("DROP INDEX IF EXISTS users_id_605f60ff_like", migrations.RunSQL.noop)]
