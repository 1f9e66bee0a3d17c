"""Each service's tables live in its own database."""

from typing import Any

from django.db.models import Model

from common.databases import ORDERS, PAYMENTS


def _database_of(app_label: str) -> str:
    return PAYMENTS if app_label == "payments" else ORDERS


class ServiceRouter:
    def db_for_read(self, model: type[Model], **hints: Any) -> str:
        return _database_of(model._meta.app_label)

    db_for_write = db_for_read

    def allow_migrate(self, db: str, app_label: str, **hints: Any) -> bool:
        return db == _database_of(app_label)
