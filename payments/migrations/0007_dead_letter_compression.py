from django.db import migrations

from common.messaging.dead_letters import COMPRESS_QUICKLY


class Migration(migrations.Migration):
    dependencies = [("payments", "0006_erasure")]

    operations = [migrations.RunSQL([COMPRESS_QUICKLY], migrations.RunSQL.noop)]
