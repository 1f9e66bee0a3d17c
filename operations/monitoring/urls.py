from django.contrib import admin
from django.urls import path

from operations.monitoring import views

urlpatterns = [
    path("readyz", views.readyz),
    path("metrics", views.metrics),
    path("admin/dashboard/panels/", admin.site.admin_view(views.panels), name="dashboard_panels"),
]
