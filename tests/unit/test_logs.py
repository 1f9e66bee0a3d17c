import json
import logging
import sys

import pytest

from common.startup.logs import formatter

ORDER = "019b5683-2f00-7000-8d41-6c1f0a52be97"


def logged(message, *, as_json):
    try:
        raise ValueError(message)
    except ValueError:
        record = logging.LogRecord("orders", logging.ERROR, __file__, 1, "%s", (message,), sys.exc_info())
    return formatter(as_json).format(record)


def test_a_json_line_is_one_line_and_lists_its_orders():
    line = logged(f"order {ORDER} failed:\nbadly \udcff", as_json=True)
    fields = json.loads(line)
    assert "\n" not in line
    assert (fields["level"], fields["logger"], fields["orders"]) == ("ERROR", "orders", [ORDER])
    assert "ValueError" in fields["traceback"]


@pytest.mark.parametrize("as_json", [False, True])
@pytest.mark.parametrize(
    "message",
    [
        "cannot reach amqp://shop:hunter2@broker:5672/",
        "cannot reach postgresql://shop:p@ss-hunter2@db/orders",
        "Authorization: Bearer eyJhbGciOi.hunter2.signature",
        "key old-service-key-hunter2 was refused",
        "signed with jwt-secret-hunter2",
        "salted with django-secret-hunter2",
        "POST https://chat.example/hooks/hunter2 failed",
    ],
)
def test_secrets_reach_neither_the_message_nor_the_traceback(settings, message, as_json):
    settings.SERVICE_KEYS = [b"new-service-key-0123", b"old-service-key-hunter2"]
    settings.JWT_SECRET = "jwt-secret-hunter2"
    settings.SECRET_KEY = "django-secret-hunter2"
    settings.ALERT_WEBHOOK_URL = "https://chat.example/hooks/hunter2"
    line = logged(message, as_json=as_json)
    assert "hunter2" not in line
    assert line.count("***") == 2
