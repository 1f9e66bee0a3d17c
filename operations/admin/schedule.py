"""Beat's schedule, cut down to what an operator may want: to slow a task or switch it off."""

from typing import Any

from django.contrib import admin
from django.http import HttpRequest
from django_celery_beat.admin import ScheduleAdmin
from django_celery_beat.models import ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule

from operations.admin.editing import EditingAdmin

admin.site.unregister([ClockedSchedule, CrontabSchedule, IntervalSchedule, PeriodicTask, SolarSchedule])


@admin.register(IntervalSchedule)
class IntervalAdmin(EditingAdmin, ScheduleAdmin):
    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False  # Its tasks would be deleted with it.


@admin.register(PeriodicTask)
class PeriodicTaskAdmin(EditingAdmin):
    """The stock form would let anyone with its permission run any task with any arguments."""

    list_display = ["name", "interval", "enabled"]
    fields = ["name", "task", "interval", "expire_seconds", "enabled"]
    readonly_fields = ["name", "task"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_delete_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
