"""How a service function says no."""

from enum import StrEnum


class Code(StrEnum):
    INVALID_REQUEST = "invalid_request"
    IDEMPOTENCY_KEY_REUSED = "idempotency_key_reused"
    UNAUTHORIZED = "unauthorized"
    FORBIDDEN = "forbidden"
    NOT_FOUND = "not_found"
    GOODS_NOT_FOUND = "goods_not_found"
    ORDER_NOT_FOUND = "order_not_found"
    USER_NOT_FOUND = "user_not_found"
    DROP_NOT_FOUND = "drop_not_found"
    ENTRY_NOT_FOUND = "entry_not_found"
    METHOD_NOT_ALLOWED = "method_not_allowed"
    SOLD_OUT = "sold_out"
    LIMIT_REACHED = "limit_reached"
    SALE_NOT_STARTED = "sale_not_started"
    SALE_ENDED = "sale_ended"
    SALE_PAUSED = "sale_paused"
    ENTRY_REQUIRED = "entry_required"
    ALREADY_ENTERED = "already_entered"
    NO_LINE = "no_line"
    NOT_DRAWN = "not_drawn"
    INVALID_STATE = "invalid_state"
    TOO_LARGE = "too_large"
    HEADERS_TOO_LARGE = "headers_too_large"
    RATE_LIMITED = "rate_limited"
    INTERNAL_ERROR = "internal_error"
    UNAVAILABLE = "unavailable"


class Refusal(Exception):
    """A request that was not carried out. `facts` become members of the problem document."""

    def __init__(self, code: Code, detail: str, **facts: object) -> None:
        super().__init__(detail)
        self.code = code
        self.detail = detail
        self.facts = facts


def key_reused() -> Refusal:
    return Refusal(Code.IDEMPOTENCY_KEY_REUSED, "This Idempotency-Key was used for a different request.")
