"""The types that HTTP bodies, wire records and imported files share."""

import functools
import json
import re
from collections.abc import Callable
from datetime import UTC, datetime
from decimal import Decimal
from typing import Annotated, Any

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    StringConstraints,
    ValidationError,
    WithJsonSchema,
    with_config,
)
from typing_extensions import TypedDict

from common import limits

CENT = Decimal("0.01")
UUID_PATTERN = r"^[0-9a-fA-F]{8}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{4}-[0-9a-fA-F]{12}$"
_PRINTABLE = r"^[^\x00-\x1f\x7f]*$"
_LINES = r"^[^\x00-\x08\x0b\x0c\x0e-\x1f\x7f]*$"  # Also tabs and line breaks.
_DECIMAL = re.compile(r"-?[0-9]{1,20}(\.[0-9]{1,20})?")


def load_json(body: bytes) -> Any:
    """Parse UTF-8 JSON without letting a number become a float. Raises ValueError."""
    try:
        return json.loads(body.decode(), parse_float=Decimal)
    except (RecursionError, ArithmeticError):
        raise ValueError("nested too deeply, or a number is out of range") from None


def _money_between(lowest: Decimal, highest: Decimal) -> Callable[[object], Decimal]:
    def parse(value: object) -> Decimal:
        if isinstance(value, Decimal) and value.is_finite():
            amount = value
        elif (isinstance(value, str) and _DECIMAL.fullmatch(value)) or type(value) is int:
            amount = Decimal(value)
        else:
            raise ValueError('must be an amount such as "12.50"')
        if not lowest <= amount <= highest:
            raise ValueError(f"must be between {lowest} and {highest}")
        cents = amount.quantize(CENT)
        if cents != amount:
            raise ValueError("must have at most two decimal places")
        return cents

    parse_text = functools.lru_cache(maxsize=1024)(parse)  # A sale has few prices.
    return lambda value: parse_text(value) if type(value) is str and len(value) < 50 else parse(value)


def _moment(value: object) -> datetime:
    try:
        moment = datetime.fromisoformat(value) if isinstance(value, str) else value
    except ValueError:
        moment = None
    if not isinstance(moment, datetime) or moment.tzinfo is None or not 1970 <= moment.year < 9000:
        raise ValueError('must be a time with an offset, such as "2030-01-31T09:00:00+01:00"')
    return moment.astimezone(UTC)


def _digits_if_integer(value: object) -> object:
    return str(value) if type(value) is int else value


_MONEY_SCHEMA = WithJsonSchema(
    {
        "anyOf": [{"type": "string", "pattern": r"^-?[0-9]{1,12}(\.[0-9]{1,2})?$"}, {"type": "number"}],
        "examples": ["89.90"],
    }
)

Price = Annotated[Decimal, PlainValidator(_money_between(CENT, limits.MAX_AMOUNT)), _MONEY_SCHEMA]
SignedAmount = Annotated[Decimal, PlainValidator(_money_between(-limits.MAX_AMOUNT, limits.MAX_AMOUNT)), _MONEY_SCHEMA]
OpeningBalance = Annotated[Decimal, PlainValidator(_money_between(Decimal(0), limits.MAX_AMOUNT))]
OrderAmount = Annotated[Decimal, PlainValidator(_money_between(CENT, limits.MAX_ORDER_AMOUNT)), _MONEY_SCHEMA]
RefundedAmount = Annotated[Decimal, PlainValidator(_money_between(Decimal(0), limits.MAX_ORDER_AMOUNT))]
Shipping = Annotated[Decimal, PlainValidator(_money_between(Decimal(0), limits.MAX_AMOUNT)), _MONEY_SCHEMA]
MoneyText = Annotated[str, Field(pattern=r"^[0-9]+\.[0-9]{2}$", examples=["89.90"])]

Moment = Annotated[datetime, PlainValidator(_moment), WithJsonSchema({"type": "string", "format": "date-time"})]

UserIdText = Annotated[
    str,
    StringConstraints(strict=True, min_length=1, max_length=limits.MAX_USER_ID_LENGTH, pattern=_PRINTABLE),
]
UserId = Annotated[UserIdText, BeforeValidator(_digits_if_integer, json_schema_input_type=UserIdText | int)]
OrderSn = Annotated[str, StringConstraints(strict=True, pattern=UUID_PATTERN, to_lower=True)]
GoodsId = Annotated[int, Field(ge=1, le=limits.MAX_ID)]
Stock = Annotated[int, Field(strict=True, ge=0, le=limits.MAX_STOCK)]
BuyerLimit = Annotated[int, Field(strict=True, ge=1, le=limits.MAX_STOCK)]
Text = Annotated[str, StringConstraints(strict=True, max_length=limits.MAX_TEXT_LENGTH, pattern=_PRINTABLE)]
FreeText = Annotated[str, StringConstraints(strict=True, max_length=limits.MAX_TEXT_LENGTH, pattern=_LINES)]
Name = Annotated[Text, StringConstraints(min_length=1)]


@with_config(ConfigDict(extra="forbid", strict=True))
class ShipTo(TypedDict, total=False):
    name: Text | None
    line1: Text | None
    line2: Text | None
    postalCode: Text | None
    city: Text | None
    state: Text | None
    country: Text | None
    email: Text | None
    phone: Text | None


def _small_enough(metadata: dict[str, str]) -> dict[str, str]:
    if sum(len(name.encode()) + len(value.encode()) for name, value in metadata.items()) > limits.MAX_METADATA_BYTES:
        raise ValueError(f"may have {limits.MAX_METADATA_BYTES} bytes, names and values together")
    return metadata


AnyText = Annotated[str, StringConstraints(strict=True, pattern=_PRINTABLE)]
_AnyLines = Annotated[str, StringConstraints(strict=True, pattern=_LINES)]
Metadata = Annotated[
    dict[AnyText, _AnyLines],
    Field(max_length=limits.MAX_METADATA_NAMES),
    AfterValidator(_small_enough),
    WithJsonSchema(
        {"type": "object", "additionalProperties": {"type": "string"}, "maxProperties": limits.MAX_METADATA_NAMES}
    ),
]


def explain(error: ValidationError) -> str:
    """Name the first few faulty fields in one line."""

    def one(fault: Any) -> str:
        field = ".".join(str(part)[:40] for part in fault["loc"])
        cause = fault["msg"].removeprefix("Value error, ")
        if fault["type"] == "string_pattern_mismatch":
            cause = "must be a UUID" if UUID_PATTERN in cause else "must not contain control characters"
        elif not field and fault["type"] in ("missing", "model_type"):
            cause = "must be a JSON object"
        return f"{field}: {cause}" if field else cause

    faults = error.errors(include_url=False, include_input=False)
    return "; ".join(one(fault) for fault in faults[:5]).encode(errors="replace").decode()
