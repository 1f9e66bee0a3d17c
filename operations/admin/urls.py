from django.contrib import admin
from django.urls import path

from operations.admin import search

urlpatterns = [
    path("search/", admin.site.admin_view(search.page), name="admin_search"),
    path("", admin.site.urls),
]
