"""Beat's schedule, cut down to what an operator may want: to slow a task or switch it off."""

from typing import Any

import django_celery_beat.admin  # noqa: F401 (it must register its models before they can be taken out)
from django.contrib import admin
from django.http import HttpRequest
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, PeriodicTask, SolarSchedule

admin.site.unregister([ClockedSchedule, CrontabSchedule, PeriodicTask, SolarSchedule])


@admin.register(PeriodicTask)
class PeriodicTaskAdmin(admin.ModelAdmin[Any]):
    """The stock form would let anyone with its permission run any task with any arguments."""

    list_display = ["name", "interval", "enabled"]
    fields = ["name", "task", "interval", "expire_seconds", "enabled"]
    readonly_fields = ["name", "task"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
