from django.apps import AppConfig


class OperationsConfig(AppConfig):
    name = "operations"
    label = "seckill_project"  # Stored in django_migrations, in content types and in permissions.
