"""What `seckill check --deploy` looks at beyond Django's own settings."""

from typing import Any

from django.conf import settings
from django.core import checks

MIN_SECRET_BYTES = 32  # RFC 7518 asks this of an HS256 key. A service key guards as much.
HINT = "Make one with `openssl rand -hex 32`."


def short_secrets(**kwargs: Any) -> list[checks.CheckMessage]:
    secrets = {
        "seckill.W001": ("A key in SECKILL_SERVICE_KEY", settings.SERVICE_KEYS),
        "seckill.W002": ("SECKILL_JWT_SECRET", [settings.JWT_SECRET] if settings.JWT_SECRET else []),
    }
    return [
        checks.Warning(f"{name} is shorter than {MIN_SECRET_BYTES} bytes.", hint=HINT, id=id)
        for id, (name, values) in secrets.items()
        if any(len(value) < MIN_SECRET_BYTES for value in values)
    ]
