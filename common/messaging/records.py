"""How a body becomes records, and records a body. A record's first field is its business key, a UUID."""

import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from pydantic import TypeAdapter, ValidationError

from common import limits
from common.values import OrderSn, explain, load_json

# Explaining and storing millions one by one would outlast the task's time limit, on every delivery.
MAX_REJECTED_PER_BODY = 2000

_BEFORE_ELEMENT = re.compile(r"\s*[\[,]\s*")


@dataclass(frozen=True)
class Rejected:
    """A body or a record that can never succeed."""

    body: bytes
    cause: str
    order_sn: str | None = None  # The business key, under the name of its column in `dead_letter`.

    @classmethod
    def record(cls, record: Mapping[str, Any], cause: str) -> "Rejected":
        """For a well-formed record that its handler cannot use."""
        return cls(encode(record), cause, key_of(record))


RecordT = TypeVar("RecordT", bound=Mapping[str, Any])
_KEY = TypeAdapter[str](OrderSn)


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
                rejected += [Rejected(originals[at], faults[at], self._key_in(candidates[at])) for at in faults]
        return records, rejected

    def _sift(self, candidates: list[object], records: list[RecordT]) -> dict[int, str]:
        """Add the good ones to `records`. Returns what is wrong with the first bad ones, by position."""
        faults: dict[int, str] = {}
        for at, candidate in enumerate(candidates):
            has_room = len(faults) < MAX_REJECTED_PER_BODY
            if has_room or (isinstance(candidate, dict) and self._key_field in candidate):
                try:
                    records.append(self._validate(candidate))
                except ValidationError as error:
                    if has_room:
                        faults[at] = explain(error)
        return faults

    def _key_in(self, candidate: object) -> str | None:
        try:
            return _KEY.validate_python(candidate.get(self._key_field)) if isinstance(candidate, dict) else None
        except ValidationError:
            return None


def _elements(array: bytes, count: int) -> list[bytes]:
    """The first elements of a valid JSON array, as they were written. Encoding one anew could change it."""
    text, end = array.decode(), 0
    elements: list[bytes] = []
    skip = json.JSONDecoder().raw_decode
    while len(elements) < count and (gap := _BEFORE_ELEMENT.match(text, end)):
        _, end = skip(text, gap.end())
        elements.append(text[gap.end() : end].encode())
    return elements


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
