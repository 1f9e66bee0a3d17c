"""The Idempotency-Key header."""

import re

from common import limits
from common.refusals import Code, Refusal

_KEY = re.compile(rb"[ -~]{1,%d}" % limits.MAX_KEY_LENGTH)

PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "A repeat with the same key applies once. Reuse the key after a timeout or a 503.",
    "schema": {"type": "string", "pattern": f"^{_KEY.pattern.decode()}$"},
    "example": "cart-1042",
}


def key_in(header: bytes | None) -> str | None:
    if header is None:
        return None
    if not _KEY.fullmatch(header):
        detail = f"Idempotency-Key: must be 1 to {limits.MAX_KEY_LENGTH} printable ASCII characters"
        raise Refusal(Code.INVALID_REQUEST, detail)
    return header.decode()
