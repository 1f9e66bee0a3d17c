"""Staff, their groups, and their failed logins."""

from collections.abc import Iterator
from typing import Any

import axes.admin
from axes.models import AccessAttempt, AccessFailureLog, AccessLog
from django.contrib import admin
from django.contrib.auth import admin as auth_admin
from django.contrib.auth.models import Group, Permission, User
from django.db.models import Q
from django.http import HttpRequest

from operations.admin.editing import EditingAdmin

# The settings switch off both logs of logins, so their lists would always be empty.
admin.site.unregister([Group, User, AccessAttempt, AccessFailureLog, AccessLog])


def _permissions_in_use() -> Iterator[Q]:
    """Django makes four for every table. Most do nothing here, since no page adds, changes or deletes most rows."""
    superuser = HttpRequest()
    superuser.user = User(is_superuser=True)
    for model, model_admin in admin.site._registry.items():
        verbs = [verb for verb, is_possible in model_admin.get_model_perms(superuser).items() if is_possible]
        codenames = [f"{verb}_{model._meta.model_name}" for verb in verbs] + list(dict(model._meta.permissions))
        yield Q(content_type__app_label=model._meta.app_label, codename__in=codenames)


def _label(permission: Permission) -> str:
    """The stored name has the model's name in the code, such as "user" for both buyers and staff."""
    model: Any = permission.content_type.model_class()
    action = dict(model._meta.permissions).get(permission.codename) or f"Can {permission.codename.partition('_')[0]}"
    return f"{model._meta.verbose_name_plural.capitalize()} | {action}"


class GrantingAdmin(EditingAdmin):
    def formfield_for_manytomany(self, db_field: Any, request: HttpRequest, **kwargs: Any) -> Any:
        field: Any = super().formfield_for_manytomany(db_field, request, **kwargs)
        if db_field.related_model is Permission:
            in_use = Q(*_permissions_in_use(), _connector=Q.OR)
            field.queryset = Permission.objects.filter(in_use).select_related("content_type")
            field.label_from_instance = _label
        return field


@admin.register(Group)
class GroupAdmin(GrantingAdmin, auth_admin.GroupAdmin):  # type: ignore[misc]
    pass


@admin.register(User)
class StaffAdmin(GrantingAdmin, auth_admin.UserAdmin):  # type: ignore[type-arg]
    readonly_fields = ["last_login", "date_joined"]

    def get_fieldsets(self, request: HttpRequest, obj: Any = None) -> Any:
        """The password's row is a link to reset it, which Django would also offer to those who may only look."""
        fieldsets = super().get_fieldsets(request, obj)
        if obj and not self.has_change_permission(request, obj):
            return [(None, {"fields": ["username"]}), *fieldsets[1:]]
        return fieldsets


@admin.register(AccessAttempt)
class FailedLoginAdmin(axes.admin.AccessAttemptAdmin):
    """Deleting a row lifts its lockout. Its form has nothing to change."""

    def has_change_permission(self, request: HttpRequest, obj: Any = None) -> bool:
        return False
