"""The JSON records on the business queues, and how a body becomes records."""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Annotated, Generic, NotRequired, TypeVar

from pydantic import AfterValidator, BeforeValidator, Field, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from common import limits
from common.values import OrderAmount, OrderSn, UserId, explain, load_json

# Explaining and storing millions one by one would outlast the task's time limit, on every delivery.
MAX_REJECTED_PER_BODY = 2000

_BEFORE_ELEMENT = re.compile(r"\s*[\[,]\s*")


class ResultStatus(IntEnum):
    CHARGED = 0
    DECLINED = 1
    VOIDED = 2
    REFUNDED = 3


def _storable(text: str | None) -> str | None:
    # A verdict about money is not thrown away because its wording is long.
    if text is None:
        return None
    if "\0" in text:
        raise ValueError("must not contain a NUL byte")
    return text[: limits.MAX_TEXT_LENGTH].encode(errors="replace").decode()


Attempt = Annotated[int, Field(strict=True, ge=1, le=limits.MAX_ATTEMPTS)]
Remark = Annotated[
    str | None,
    BeforeValidator(lambda value: str(value) if type(value) is int else value),
    AfterValidator(_storable),
]


class OrderRecord(TypedDict):
    """All that a delay record needs, and what every record has."""

    orderSn: OrderSn


class ReverseRecord(OrderRecord):
    userId: UserId
    amount: OrderAmount


class PayRecord(ReverseRecord):
    attempt: NotRequired[Attempt | None]


class ResultRecord(OrderRecord):
    status: Annotated[int, Field(strict=True, ge=min(ResultStatus), le=max(ResultStatus))]
    attempt: NotRequired[Attempt | None]
    errorMessage: NotRequired[Remark]
    paymentRef: NotRequired[Remark]


@dataclass(frozen=True)
class Rejected:
    """A body or a record that can never succeed."""

    body: bytes
    cause: str
    order_sn: str | None = None

    @classmethod
    def record(cls, record: OrderRecord, cause: str) -> "Rejected":
        """For a well-formed record that its handler cannot use."""
        return cls(encode(record), cause, record["orderSn"])


RecordT = TypeVar("RecordT", bound=OrderRecord)
_ORDER_RECORD = TypeAdapter(OrderRecord)


class Reader(Generic[RecordT]):
    def __init__(self, shape: type[RecordT]) -> None:
        self._validate = TypeAdapter(shape).validator.validate_python

    def read(self, bodies: Iterable[bytes]) -> tuple[list[RecordT], list[Rejected]]:
        """Split bodies into good records and the rest. A bad record takes no neighbour with it."""
        records: list[RecordT] = []
        rejected: list[Rejected] = []
        for body in bodies:
            if len(body) > limits.MAX_MESSAGE_BYTES:
                rejected.append(Rejected(body, f"larger than {limits.MAX_MESSAGE_BYTES} bytes"))
                continue
            try:
                parsed = load_json(body)
            except ValueError as error:
                rejected.append(Rejected(body, f"not UTF-8 JSON: {error}"))
                continue
            candidates = parsed if isinstance(parsed, list) else [parsed]
            before = len(records)
            faults = self._sift(candidates, records)
            if (bad := len(candidates) - (len(records) - before)) > MAX_REJECTED_PER_BODY:
                rejected.append(Rejected(body, f"{bad} bad records, of which the first: {faults[min(faults)]}"))
            elif faults:
                originals = _elements(body, max(faults) + 1) if candidates is parsed else [body]
                rejected += [Rejected(originals[at], faults[at], _order_sn_in(candidates[at])) for at in faults]
        return records, rejected

    def _sift(self, candidates: list[object], records: list[RecordT]) -> dict[int, str]:
        """Add the good ones to `records`. Returns what is wrong with the first bad ones, by position."""
        faults: dict[int, str] = {}
        for at, candidate in enumerate(candidates):
            has_room = len(faults) < MAX_REJECTED_PER_BODY
            if has_room or (isinstance(candidate, dict) and "orderSn" in candidate):
                try:
                    records.append(self._validate(candidate))
                except ValidationError as error:
                    if has_room:
                        faults[at] = explain(error)
        return faults


def _elements(array: bytes, count: int) -> list[bytes]:
    """The first elements of a valid JSON array, as they were written. Encoding one anew could change it."""
    text, end = array.decode(), 0
    elements: list[bytes] = []
    skip = json.JSONDecoder().raw_decode
    while len(elements) < count and (gap := _BEFORE_ELEMENT.match(text, end)):
        _, end = skip(text, gap.end())
        elements.append(text[gap.end() : end].encode())
    return elements


def _order_sn_in(candidate: object) -> str | None:
    try:
        return _ORDER_RECORD.validate_python(candidate)["orderSn"]
    except ValidationError:
        return None


def encode(record: object) -> bytes:
    """Any record that was read, as a body again. Amounts become strings, digit for digit."""
    return json.dumps(record, default=str, separators=(",", ":")).encode()


T = TypeVar("T")


def in_chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def body_of(encoded_records: Sequence[bytes]) -> bytes:
    """One record travels as an object and several as an array."""
    return encoded_records[0] if len(encoded_records) == 1 else b"[%b]" % b",".join(encoded_records)
