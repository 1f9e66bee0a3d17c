from django.contrib import admin
from django.urls import include, path, re_path
from django.views.generic import RedirectView

urlpatterns = [
    path("", include("operations.monitoring.urls")),
    path("admin/import/", include("operations.importing.urls")),
    path("admin/", admin.site.urls),
    re_path(r"^(?:admin)?$", RedirectView.as_view(url="/admin/")),
]
