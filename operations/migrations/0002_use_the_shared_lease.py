from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("seckill_project", "0001_initial")]

    operations = [migrations.DeleteModel(name="Turn")]
