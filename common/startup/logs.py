"""How log lines look."""

import logging
import re
import time
from datetime import UTC, datetime
from urllib.parse import urlsplit

import orjson
from django.conf import settings

_ORDER_SN = re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^/\s]+@")
_BEARER_TOKEN = re.compile(r"\b(Bearer )[\w.~+/=-]{8,}")
SHORTEST_SECRET = 12  # Hiding a password such as "seckill" wherever it occurs would garble the log, and reveal it.


class TextFormatter(logging.Formatter):
    converter = staticmethod(time.gmtime)  # Django moves the process's local time to SECKILL_TIME_ZONE.

    def format(self, record: logging.LogRecord) -> str:
        return without_secrets(super().format(record))


class JsonFormatter(logging.Formatter):
    """One object a line. `orders` lists the order numbers that the message names."""

    def format(self, record: logging.LogRecord) -> str:
        message = without_secrets(record.getMessage())
        line: dict[str, object] = {
            "time": datetime.fromtimestamp(record.created, UTC),
            "level": record.levelname,
            "logger": record.name,
            "pid": record.process,
            "message": message,
        }
        if not record.name.startswith("celery") and (orders := _ORDER_SN.findall(message)):
            line["orders"] = orders
        if record.exc_info:
            line["traceback"] = without_secrets(self.formatException(record.exc_info))
        return orjson.dumps(line).decode()


def formatter(as_json: bool) -> logging.Formatter:
    logging.captureWarnings(True)  # Python's warnings would otherwise be bare text between the JSON lines.
    return JsonFormatter() if as_json else TextFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s")


def without_secrets(text: str) -> str:
    """The code logs no secret on purpose. This catches one inside a library's error message."""
    for secret in _configured_secrets():
        if secret and len(secret) >= SHORTEST_SECRET:
            text = text.replace(secret, "***")
    text = _BEARER_TOKEN.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))
    return text.encode(errors="replace").decode()


def _configured_secrets() -> list[str | None]:
    return [
        settings.ALERT_WEBHOOK_URL,  # Its path is often the only credential.
        settings.HEARTBEAT_URL,
        settings.WEBHOOK_URL,
        *settings.WEBHOOK_SECRETS,
        settings.STRIPE_SECRET_KEY,
        settings.STRIPE_WEBHOOK_SECRET,
        settings.SECRET_KEY if settings.HAS_SECRET_KEY else None,
        settings.JWT_SECRET,
        *(key.decode() for key in settings.SERVICE_KEYS),
        *(database.get("PASSWORD") for database in settings.DATABASES.values()),
        *(urlsplit(url).password for url in settings.BROKER_URLS),
    ]
