from django.contrib import admin
from django.urls import path

from orders.models import Goods
from payments.models import User
from seckill_project.importing.goods import import_goods
from seckill_project.importing.resources import GoodsResource, UsersResource
from seckill_project.importing.users import import_users
from seckill_project.importing.views import ImportPage

_GOODS = ImportPage("Import items", Goods, ("orders.add_goods", "orders.change_goods"), GoodsResource, import_goods)
_USERS = ImportPage("Import users", User, ("payments.add_user",), UsersResource, import_users)

urlpatterns = [
    path("goods/", admin.site.admin_view(_GOODS.view), name="import-goods"),
    path("users/", admin.site.admin_view(_USERS.view), name="import-users"),
]
