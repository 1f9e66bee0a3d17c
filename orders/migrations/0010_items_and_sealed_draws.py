from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("orders", "0009_dead_letter_compression")]

    operations = [
        migrations.AddField(
            "goods",
            "sku",
            models.CharField("SKU", max_length=200, null=True, blank=True, help_text="The shop's own code for it."),
        ),
        migrations.AddField(
            "goods",
            "shipping",
            models.DecimalField(
                max_digits=14,
                decimal_places=2,
                null=True,
                blank=True,
                help_text="0 if it ships free. Empty if nothing ships.",
            ),
        ),
        migrations.AddField(
            "goods",
            "pay_within_seconds",
            models.IntegerField(
                null=True, blank=True, help_text="The time to pay. Empty takes SECKILL_PAY_WITHIN_SECONDS."
            ),
        ),
        migrations.AddConstraint(
            "goods", models.CheckConstraint(condition=models.Q(shipping__gte=0), name="item_shipping_never_negative")
        ),
        migrations.AddConstraint(
            "goods", models.CheckConstraint(condition=models.Q(pay_within_seconds__gt=0), name="time_to_pay_positive")
        ),
        migrations.AddConstraint(
            "goods",
            models.UniqueConstraint(fields=["sku"], condition=models.Q(sku__isnull=False), name="one_item_per_sku"),
        ),
    ]
