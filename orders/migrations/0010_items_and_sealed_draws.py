from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("orders", "0009_dead_letter_compression")]

    operations = []
