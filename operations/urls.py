from django.contrib import admin
from django.urls import path

from operations.admin import search
from operations.importing.admin_page import ImportPage
from operations.importing.shop_exports import AnyGoodsImport
from operations.importing.users import UsersImport
from operations.monitoring import runbook, views

_GOODS = ImportPage("Import items", ("orders.add_goods", "orders.change_goods"), AnyGoodsImport)
_USERS = ImportPage("Import users", ("payments.add_user",), UsersImport)

urlpatterns = [
    path("metrics", views.metrics),
    path("admin/dashboard/panels/", admin.site.admin_view(views.panels), name="dashboard_panels"),
    path("admin/runbook/", admin.site.admin_view(runbook.page), name="runbook"),
    path("admin/import/goods/", admin.site.admin_view(_GOODS.view), name="import-goods"),
    path("admin/import/users/", admin.site.admin_view(_USERS.view), name="import-users"),
    path("admin/search/", admin.site.admin_view(search.page), name="admin_search"),
    path("admin/", admin.site.urls),
]
