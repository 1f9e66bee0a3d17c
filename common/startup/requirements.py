"""The settings that a role cannot start without."""

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured

from common.databases import URL_SETTINGS, is_configured
from common.outbound.discovery import has_server_urls, tell_of_fallback


def require(role: str, *, databases: tuple[str, ...] = (), broker: bool = False, keys: bool = False) -> None:
    if settings.MISSING_SERVERS:
        raise ImproperlyConfigured(
            "No servers: run `seckill up` in another terminal, or set SECKILL_ORDERS_DATABASE_URL, "
            "SECKILL_PAYMENTS_DATABASE_URL and SECKILL_BROKER_URL."
        )
    if not has_server_urls():
        tell_of_fallback()
    missing = [URL_SETTINGS[alias] for alias in databases if not is_configured(alias)]
    if broker and not settings.BROKER_URLS:
        missing.append("SECKILL_BROKER_URL")
    if keys and not settings.HAS_SECRET_KEY:
        missing.append("SECKILL_SECRET_KEY")
    if keys and not settings.SERVICE_KEYS:
        missing.append("SECKILL_SERVICE_KEY")
    if missing:
        raise ImproperlyConfigured(f"{role} needs {' and '.join(missing)} to be set.")
