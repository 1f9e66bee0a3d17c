from django.contrib import admin
from django.urls import include, path, re_path
from django.views.generic import RedirectView

admin.autodiscover()  # Here and not when Django starts, so that workers and commands do not load the admin.

urlpatterns = [
    path("", include("operations.urls")),
    re_path(r"^(?:admin)?$", RedirectView.as_view(url="/admin/")),
]
