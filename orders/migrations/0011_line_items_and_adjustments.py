from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("orders", "0010_items_and_sealed_draws")]

    operations = []
