"""The Idempotency-Key header."""

import re

from common import limits
from common.refusals import Code, Refusal

_KEY = re.compile(f"[ -~]{{1,{limits.MAX_KEY_LENGTH}}}")

# With no example: the docs page would send it with every request, and only the first would apply.
PARAMETER = {
    "name": "Idempotency-Key",
    "in": "header",
    "description": "Such as the cart's id. A repeat with the same key applies once. Reuse it after a timeout or a 5xx.",
    "schema": {"type": "string", "pattern": f"^{_KEY.pattern}$"},
}


def checked(header: str | None, required: bool) -> str | None:
    if header is None and required:
        raise Refusal(Code.INVALID_REQUEST, "Idempotency-Key: required, so that a retry cannot apply twice")
    if header is not None and not _KEY.fullmatch(header):
        detail = f"Idempotency-Key: must be 1 to {limits.MAX_KEY_LENGTH} printable ASCII characters"
        raise Refusal(Code.INVALID_REQUEST, detail)
    return header
