from typing import Any

from django.contrib import admin
from django.http import HttpRequest


class ListAdmin(admin.ModelAdmin[Any]):
    """Rows that can be read, but that no form adds, changes or deletes."""

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
