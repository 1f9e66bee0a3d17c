from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("orders", "0011_line_items_and_adjustments")]

    operations = []
