"""Checking a raffle's draw as any outsider can: from the public routes, by the published rule.

It shares no code with the draw, so that a fault there cannot hide itself here.
"""

import hashlib
from collections.abc import Iterator
from http.client import HTTPException
from typing import TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

from pydantic import BaseModel, ValidationError

from common.errors import ExplainedError
from operations.display import printable

TIMEOUT_SECONDS = 30

Shape = TypeVar("Shape", bound=BaseModel)


class _Item(BaseModel):
    drawCommitment: str | None
    drawSeed: str | None


class _Page(BaseModel):
    items: list[str]
    nextCursor: str | None


def verify(url: str, goods_id: int, commitment: str | None, entry_id: str | None) -> Iterator[str]:
    """Yields what it has confirmed. Raises ExplainedError at the first thing that is wrong."""
    if urlsplit(url).scheme not in ("http", "https"):
        raise ExplainedError("--url must begin with http:// or https://")
    item_url = f"{url.rstrip('/')}/api/goods/{goods_id}"
    item = _get(item_url, _Item)
    if item.drawCommitment is None:
        raise ExplainedError(f"Item {goods_id} has no raffle.")
    if item.drawSeed is None:
        raise ExplainedError(f"Item {goods_id} is not drawn yet. Keep its commitment: {printable(item.drawCommitment)}")
    for expected in filter(None, (item.drawCommitment, commitment)):
        if _sha256(item.drawSeed) != expected.lower():
            raise ExplainedError(f"The draw is NOT valid: the seed does not hash to {printable(expected)}.")
    yield f"The seed hashes to the commitment, {_sha256(item.drawSeed)}."
    if commitment is None:
        yield "That is the commitment shown now. Give the one that was shown before the draw with --commitment."

    count, previous, place = 0, "", None
    for count, drawn in enumerate(_drawn_entries(item_url), 1):
        key = _sha256(f"{item.drawSeed}:{drawn}")
        if key <= previous:
            raise ExplainedError(f"The draw is NOT valid: {printable(drawn)} is out of order at position {count}.")
        previous, place = key, count if drawn == entry_id else place
    yield f"All {count:,} entries stand in the order that the seed gives."
    if entry_id is not None:
        if place is None:
            raise ExplainedError(f"Entry {entry_id} is not in the draw. That is right if it was late or withdrawn.")
        yield f"Entry {entry_id} has position {place:,}."


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def _drawn_entries(item_url: str) -> Iterator[str]:
    page = _get(f"{item_url}/draw", _Page)
    yield from page.items
    while page.items and page.nextCursor:
        page = _get(f"{item_url}/draw?{urlencode({'cursor': page.nextCursor})}", _Page)
        yield from page.items


def _get(url: str, shape: type[Shape]) -> Shape:
    try:
        with urlopen(url, timeout=TIMEOUT_SECONDS) as answer:
            return shape.model_validate_json(answer.read())
    except HTTPError as error:
        raise ExplainedError(f"{url} answered {error.code} {error.reason}.") from None
    except ValidationError:
        raise ExplainedError(f"{url} did not answer as Seckill's API does.") from None
    except (OSError, HTTPException, ValueError) as error:
        raise ExplainedError(f"{url} cannot be read: {error}") from None
