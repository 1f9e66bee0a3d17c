"""The admin's lists and actions. Django's autodiscovery imports this package, and each module registers its own."""

from django.contrib import admin

from operations.admin import (
    accounts,
    action_log,
    checkouts,
    dead_letters,
    drops,
    entries,
    goods,
    messages,
    names,
    orders,
    schedule,
    staff,
    webhooks,
)

admin.site.site_header = admin.site.site_title = "Seckill"
admin.site.site_url = None
