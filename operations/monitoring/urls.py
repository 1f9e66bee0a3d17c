from django.contrib import admin
from django.urls import path

from operations.monitoring import runbook, views

urlpatterns = [
    path("metrics", views.metrics),
    path("admin/dashboard/panels/", admin.site.admin_view(views.panels), name="dashboard_panels"),
    path("admin/runbook/", admin.site.admin_view(runbook.page), name="runbook"),
]
