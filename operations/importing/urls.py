from django.contrib import admin
from django.urls import path

from operations.importing.goods import GoodsImport
from operations.importing.users import UsersImport
from operations.importing.views import ImportPage
from orders.models import Goods
from payments.models import User

_GOODS = ImportPage("Import items", Goods, ("orders.add_goods", "orders.change_goods"), GoodsImport)
_USERS = ImportPage("Import users", User, ("payments.add_user",), UsersImport)

urlpatterns = [
    path("goods/", admin.site.admin_view(_GOODS.view), name="import-goods"),
    path("users/", admin.site.admin_view(_USERS.view), name="import-users"),
]
