"""How a body becomes records, and records a body. A record's first field is its business key, a UUID."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Generic, TypeVar

import orjson
from pydantic import TypeAdapter, ValidationError

from common import limits
from common.values import UUID_PATTERN, explain, load_json

# Explaining and storing millions one by one would outlast the task's time limit, on every delivery.
MAX_REJECTED_PER_BODY = 2000
MAX_BAD_IN_A_ROW = 10_000  # Then the rest of the body is not even read.
# Commas and opening brackets. Each can cost 100 bytes of memory, and the largest body of real records has 900,000.
MAX_VALUES_PER_BODY = 1_500_000

_SPACE = r"[ \t\r\n]*"
_ARRAY_START = re.compile(rf"{_SPACE}\[{_SPACE}(\]{_SPACE}\Z)?")
_AFTER_ELEMENT = re.compile(rf"{_SPACE}(?:,{_SPACE}|(\]{_SPACE}\Z))")
_next_value = json.JSONDecoder(parse_float=Decimal).raw_decode


@dataclass(frozen=True)
class Rejected:
    """A body or a record that can never succeed."""

    body: bytes
    cause: str
    key: str | None = None

    @classmethod
    def record(cls, record: Mapping[str, Any], cause: str) -> "Rejected":
        """For a well-formed record that its handler cannot use."""
        return cls(encode(record), cause, key_of(record))


RecordT = TypeVar("RecordT", bound=Mapping[str, Any])


class Reader(Generic[RecordT]):
    def __init__(self, shape: type[RecordT], validate: Callable[[object], RecordT] | None = None) -> None:
        """`validate` stands in for the shape's own, on a queue that carries more than one."""
        self._validate = validate or TypeAdapter(shape).validator.validate_python
        self._key_field = next(iter(shape.__annotations__))

    def read(self, bodies: Iterable[bytes]) -> tuple[list[RecordT], list[Rejected]]:
        """Split bodies into good records and the rest. A bad record takes no neighbour with it."""
        records: list[RecordT] = []
        rejected: list[Rejected] = []
        for body in bodies:
            try:
                good, bad = self._read_one(body)
            except _TooLarge as error:
                good, bad = [], [Rejected(body, str(error))]
            except (ValueError, RecursionError, ArithmeticError) as error:
                why = error if isinstance(error, ValueError) else "nested too deeply, or a number is out of range"
                good, bad = [], [Rejected(body, f"not UTF-8 JSON: {why}")]
            records += good
            rejected += bad
        return records, rejected

    def _read_one(self, body: bytes) -> tuple[list[RecordT], list[Rejected]]:
        """A body with too many bad records is kept whole."""
        # Nearly every body is small and all good, and this is three times as fast. An amount that is a JSON
        # number becomes a float here, which no shape accepts, and is then read exactly below.
        if len(body) < MAX_VALUES_PER_BODY:
            with suppress(ValueError):
                parsed = orjson.loads(body)
                return list(map(self._validate, parsed if isinstance(parsed, list) else [parsed])), []
        good: list[RecordT] = []
        bad: list[Rejected] = []
        count = in_a_row = 0
        for candidate, text in _candidates(body):
            try:
                good.append(self._validate(candidate))
                in_a_row = 0
            except ValidationError as error:
                count, in_a_row = count + 1, in_a_row + 1
                if count <= MAX_REJECTED_PER_BODY:
                    bad.append(Rejected(text.encode(), explain(error), self._key_in(candidate)))
                elif in_a_row > MAX_BAD_IN_A_ROW:
                    return good, [Rejected(body, f"{in_a_row} bad records in a row. The first fault: {bad[0].cause}")]
        if count > MAX_REJECTED_PER_BODY:
            bad = [Rejected(body, f"{count} bad records, of which the first: {bad[0].cause}")]
        return good, bad

    def _key_in(self, candidate: object) -> str | None:
        key = candidate.get(self._key_field) if isinstance(candidate, dict) else None
        return key.lower() if isinstance(key, str) and re.fullmatch(UUID_PATTERN, key) else None


class _TooLarge(Exception):
    pass


def _candidates(body: bytes) -> Iterator[tuple[object, str]]:
    """The body's one value, or its array's, each as it was written too. One at a time, which bounds the memory."""
    if len(body) > limits.MAX_MESSAGE_BYTES:
        raise _TooLarge(f"larger than {limits.MAX_MESSAGE_BYTES} bytes")
    if len(body) > MAX_VALUES_PER_BODY and sum(map(body.count, (b",", b"[", b"{"))) > MAX_VALUES_PER_BODY:
        raise _TooLarge(f"more than {MAX_VALUES_PER_BODY} values")
    text = body.decode()
    if not (gap := _ARRAY_START.match(text)):
        yield load_json(body), text
        return
    while not gap[1]:
        start = gap.end()
        value, end = _next_value(text, start)
        if not (gap := _AFTER_ELEMENT.match(text, end)):
            raise json.JSONDecodeError("Expecting ',' or the end of the array", text, end)
        yield value, text[start:end]


def key_of(record: Mapping[str, Any]) -> str:
    return str(next(iter(record.values())))


def encode(record: object) -> bytes:
    """Any record that was read, as a body again. Amounts become strings, digit for digit."""
    return json.dumps(record, default=str, separators=(",", ":")).encode()


T = TypeVar("T")


def in_chunks(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def body_of(encoded_records: Sequence[bytes]) -> bytes:
    """One record travels as an object and several as an array."""
    return encoded_records[0] if len(encoded_records) == 1 else b"[%b]" % b",".join(encoded_records)
