"""The admin's lists and actions. Django's autodiscovery imports this package, and each module registers its own."""

from django.contrib import admin
from django.contrib.auth.models import User as Staff

from operations.admin import (
    accounts,
    action_log,
    checkouts,
    dead_letters,
    drops,
    entries,
    goods,
    messages,
    orders,
    schedule,
    staff,
    webhooks,
)
from orders.models import DeadLetter as OrdersDeadLetter
from payments.models import DeadLetter as PaymentsDeadLetter
from payments.models import User as Buyer

admin.site.site_header = admin.site.site_title = "Seckill"
admin.site.site_url = None

# Distinct names for the lists whose models have the same name, or whose model is not ours.
for model, one, several in (
    (Staff, "staff member", "staff"),
    (Buyer, "buyer", "buyers"),
    (OrdersDeadLetter, "dead letter of orders", "dead letters of orders"),
    (PaymentsDeadLetter, "dead letter of payments", "dead letters of payments"),
):
    model._meta.verbose_name, model._meta.verbose_name_plural = one, several
