"""What identifies a buyer, and taking it out of records, free text and dead letters."""

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Iterable
from typing import Any

from django.db.models import BooleanField, Q, QuerySet
from django.db.models.expressions import RawSQL

from common.errors import ExplainedError

ERASED = "(erased)"
_FREE_TEXT = {"failureReason", "last_error", "reason"}  # From payments or from staff, who may name the buyer.
_EMPTIED: dict[str, object] = {"reference": None, "paymentUrl": None, "shipTo": None, "metadata": {}, "note": None}
# One of those with its value, which is a string or an object of strings. The text may be cut off inside it.
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_EMPTIED_FIELD = re.compile(rf'("(?:{"|".join(_EMPTIED)})"\s*:\s*)(?:{_STRING}|\{{(?:{_STRING}|[^"}}])*+\}}?)')
_ORDER_NUMBER = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")

Counts = Counter[str]


class CannotErase(ExplainedError):
    def __init__(self, obstacle: str) -> None:
        super().__init__(f"Nothing was erased: {obstacle}")


class UsedMeanwhile(ExplainedError):
    def __init__(self) -> None:
        super().__init__("The id was used during the erasure, so it is stored again. Run the command once more.")


class Buyer:
    def __init__(self, user_id: str, pseudonym: str, order_sns: Collection[str], details: Iterable[str | None]) -> None:
        """`details` are their name, references, idempotency keys, addresses, metadata and notes about them."""
        self.id, self.pseudonym, self.order_sns = user_id, pseudonym, order_sns
        self._spellings = _spellings(user_id)
        self._replacements = {
            each: ERASED for detail in details if detail and not _is_small_number(detail) for each in _spellings(detail)
        }
        self._replacements |= dict.fromkeys(self._spellings, pseudonym)
        self._id = _as_words(self._spellings)
        self._edited: dict[str, str] = {}
        self._id_as_a_user = re.compile(rf'("(?i:user_?id)"\s*:\s*)("?)(?:{self._id.pattern})\2')

    def is_named_in(self, text: str) -> bool:
        """An id such as 17 could be any number, so it counts only as a record's user."""
        return bool((self._id_as_a_user if self.id.isdigit() else self._id).search(text))

    def out_of_text(self, text: str) -> str:
        """For a text that is known to be about them."""
        if text not in self._edited:  # A script may have left thousands of orders, with the same few reasons.
            present = _as_words([self.id, *(detail for detail in self._replacements if detail in text)])
            self._edited[text] = present.sub(lambda found: self._replacements[found[0]], text)
        return self._edited[text]

    def out_of_record(self, value: Any, key: str = "") -> Any:
        """For JSON that we wrote about one of their orders or entries."""
        if key in _EMPTIED:
            return _EMPTIED[key]
        if isinstance(value, dict):
            return {name: self.out_of_record(inner, name) for name, inner in value.items()}
        if isinstance(value, list):
            return [self.out_of_record(inner) for inner in value]
        if key in _FREE_TEXT and isinstance(value, str):
            return self.out_of_text(value)
        return self.pseudonym if key == "userId" else value

    def out_of_dead_letters(self, letters: QuerySet[Any]) -> int:
        """A letter may be any bytes, so it is edited as text and not parsed. Returns how many changed."""
        # A result has an address but no user id, and a broken one is stored without its order number.
        spelt = [text.encode() for text in (*self._spellings, '"shipTo"')]
        may_be_theirs = RawSQL(" OR ".join(["position(%s in body) > 0"] * len(spelt)), spelt, BooleanField())
        changed = 0
        for pk in list(letters.filter(Q(order_sn__in=self.order_sns) | Q(may_be_theirs)).values_list("pk", flat=True)):
            letter = letters.select_for_update().get(pk=pk)
            before = bytes(letter.body).decode(errors="surrogateescape")
            order_sns = [str(letter.order_sn), *_ORDER_NUMBER.findall(before.lower())]
            if not (any(order_sn in self.order_sns for order_sn in order_sns) or self.is_named_in(before)):
                continue
            after = self._id_as_a_user.sub(rf'\1"{self.pseudonym}"', _EMPTIED_FIELD.sub(r"\1null", before))
            body = self.out_of_text(after).encode(errors="surrogateescape")
            digest = hashlib.sha256(body).hexdigest()
            changed += digest != letter.digest
            if letters.filter(queue=letter.queue, digest=digest).exclude(pk=pk).exists():
                letter.delete()  # It differed from that one only in what is now erased.
            else:
                letters.filter(pk=pk).update(body=body, digest=digest, cause=self.out_of_text(letter.cause))
        return changed


def _is_small_number(detail: str) -> bool:
    """Such as a house number or a size. It identifies nobody, and it would match a record's status or attempt."""
    return detail.isdigit() and len(detail) <= 3


def _spellings(text: str) -> set[str]:
    """As it is, and as JSON writers escape it."""
    in_json = {json.dumps(text, ensure_ascii=only_ascii)[1:-1] for only_ascii in (True, False)}
    return {text, *in_json, *(each.replace("/", "\\/") for each in in_json)}


def _as_words(texts: Iterable[str]) -> re.Pattern[str]:
    """Whole words only: 17 is not in u-17, 170 or 17.50, and ann is not in ann@example.com."""
    choices = "|".join(map(re.escape, sorted(texts, key=len, reverse=True)))
    return re.compile(rf"(?<!\w)(?<!\w[-.@])(?:{choices})(?!\w|[-.@]\w)", re.ASCII)
