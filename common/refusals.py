"""How a service function says no."""

from enum import StrEnum
from typing import Self


class Code(StrEnum):
    status: int  # Of the HTTP answer.

    def __new__(cls, text: str, status: int = 500) -> Self:
        code = str.__new__(cls, text)
        code._value_, code.status = text, status
        return code

    INVALID_REQUEST = "invalid_request", 422
    IDEMPOTENCY_KEY_REUSED = "idempotency_key_reused", 422
    UNAUTHORIZED = "unauthorized", 401
    FORBIDDEN = "forbidden", 403
    NOT_FOUND = "not_found", 404
    GOODS_NOT_FOUND = "goods_not_found", 404
    ORDER_NOT_FOUND = "order_not_found", 404
    USER_NOT_FOUND = "user_not_found", 404
    DROP_NOT_FOUND = "drop_not_found", 404
    ENTRY_NOT_FOUND = "entry_not_found", 404
    CARD_NOT_FOUND = "card_not_found", 404
    METHOD_NOT_ALLOWED = "method_not_allowed", 405
    SOLD_OUT = "sold_out", 409
    LIMIT_REACHED = "limit_reached", 409
    SALE_NOT_STARTED = "sale_not_started", 409
    SALE_ENDED = "sale_ended", 409
    SALE_PAUSED = "sale_paused", 409
    ENTRY_REQUIRED = "entry_required", 409
    ALREADY_ENTERED = "already_entered", 409
    DUPLICATE_ENTRY = "duplicate_entry", 409
    CARD_REQUIRED = "card_required", 409
    NO_LINE = "no_line", 409
    NOT_DRAWN = "not_drawn", 409
    INVALID_STATE = "invalid_state", 409
    TOO_LARGE = "too_large", 413
    HEADERS_TOO_LARGE = "headers_too_large", 431
    RATE_LIMITED = "rate_limited", 429
    INTERNAL_ERROR = "internal_error", 500
    UNAVAILABLE = "unavailable", 503


class Refusal(Exception):
    """A request that was not carried out. `facts` become members of the problem document."""

    def __init__(self, code: Code, detail: str, **facts: object) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.facts = facts


def key_reused() -> Refusal:
    return Refusal(Code.IDEMPOTENCY_KEY_REUSED, "This Idempotency-Key was used for a different request.")
