"""How log lines look."""

import logging
import re
from datetime import UTC, datetime

import orjson

_ORDER_SN = re.compile(r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b")
_URL_PASSWORD = re.compile(r"(://[^/:@\s]*:)[^@\s]+@")


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return _without_passwords(super().format(record))


class JsonFormatter(logging.Formatter):
    """One object a line. `orders` lists the order numbers that the message names."""

    def format(self, record: logging.LogRecord) -> str:
        message = _without_passwords(record.getMessage())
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
            line["traceback"] = _without_passwords(self.formatException(record.exc_info))
        return orjson.dumps(line).decode()


def formatter(as_json: bool) -> logging.Formatter:
    return JsonFormatter() if as_json else TextFormatter("%(asctime)s %(levelname)s %(name)s: %(message)s")


def _without_passwords(text: str) -> str:
    return _URL_PASSWORD.sub(r"\1***@", text).encode(errors="replace").decode()
