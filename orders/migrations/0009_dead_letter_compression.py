from django.db import migrations

from common.messaging.dead_letters import COMPRESS_QUICKLY


class Migration(migrations.Migration):
    dependencies = [("orders", "0008_waiting_entries_by_buyer")]

    operations = [migrations.RunSQL([COMPRESS_QUICKLY], migrations.RunSQL.noop)]
