from django.contrib import admin
from django.urls import path

from operations.importing.goods import import_goods
from operations.importing.resources import GoodsResource, UsersResource
from operations.importing.users import import_users
from operations.importing.views import ImportPage
from orders.models import Goods
from payments.models import User

_GOODS = ImportPage("Import items", Goods, ("orders.add_goods", "orders.change_goods"), GoodsResource, import_goods)
_USERS = ImportPage("Import users", User, ("payments.add_user",), UsersResource, import_users)

urlpatterns = [
    path("goods/", admin.site.admin_view(_GOODS.view), name="import-goods"),
    path("users/", admin.site.admin_view(_USERS.view), name="import-users"),
]
