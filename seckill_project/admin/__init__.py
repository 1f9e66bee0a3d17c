"""The admin's lists and actions. Django's autodiscovery imports this package."""

from django.contrib import admin

from orders import models as orders
from payments import models as payments
from seckill_project.admin.lists import ListAdmin

admin.site.site_header = admin.site.site_title = "Seckill"
admin.site.register([orders.Goods, orders.StockMovement, orders.Order, orders.LocalMessage], ListAdmin)
admin.site.register([orders.DeadLetter, payments.User, payments.Pay, payments.DeadLetter], ListAdmin)
