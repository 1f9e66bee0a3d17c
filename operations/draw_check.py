"""Checking a raffle's draw as any outsider can: from the public routes, by the published rule.

It shares no code with the draw but the check of a drand signature, so that a fault there cannot hide itself here.
"""

import hashlib
from collections.abc import Iterator
from datetime import timedelta
from http.client import HTTPException
from typing import Annotated, NamedTuple, TypeVar
from urllib.error import HTTPError
from urllib.parse import urlencode, urlsplit
from urllib.request import urlopen

from pydantic import AwareDatetime, BaseModel, Field, ValidationError

from common.errors import ExplainedError
from common.outbound import drand
from operations.display import printable

TIMEOUT_SECONDS = 30
BEACON_DELAY = timedelta(seconds=60)

Shape = TypeVar("Shape", bound=BaseModel)


class _Item(BaseModel):
    drawCommitment: str | None
    drawSeed: str | None
    startsAt: AwareDatetime | None = None
    calledOff: bool = False
    drawRule: str | None = None
    entriesHash: str | None = None
    drawRound: Annotated[int, Field(ge=1, lt=2**32)] | None = None
    drawBeacon: str | None = None


class _Page(BaseModel):
    items: list[str]
    nextCursor: str | None


class Saved(NamedTuple):
    """What someone noted from the item before its draw."""

    commitment: str | None = None
    entries_hash: str | None = None
    round_number: int | None = None
    rule: str | None = None


def verify(url: str, goods_id: int, saved: Saved, entry_id: str | None) -> Iterator[str]:
    """Yields what it has confirmed. Raises ExplainedError at the first thing that is wrong."""
    if urlsplit(url).scheme not in ("http", "https"):
        raise ExplainedError("--url must begin with http:// or https://")
    item_url = f"{url.rstrip('/')}/api/goods/{goods_id}"
    item = _get(item_url, _Item)
    if item.drawCommitment is None:
        raise ExplainedError(f"Item {goods_id} has no raffle.")
    if item.calledOff:
        raise ExplainedError(f"The raffle of item {goods_id} was called off, so it has no draw.")
    if item.drawSeed is None:
        names = "commitment", "rule", "entries-hash", "round"
        known = zip(names, (item.drawCommitment, item.drawRule, item.entriesHash, item.drawRound), strict=True)
        options = " ".join(f"--{name} {value}" for name, value in known if value)
        raise ExplainedError(f"Item {goods_id} is not drawn yet. Keep these for later: {printable(options)}")
    for expected in filter(None, (item.drawCommitment, saved.commitment)):
        if _sha256(item.drawSeed) != expected.lower():
            raise _invalid(f"the seed does not hash to {expected}")
    yield f"The seed hashes to the commitment, {_sha256(item.drawSeed)}."
    if saved.commitment is None:
        yield "That is the commitment shown now. Give the one that was shown before the draw with --commitment."
    if saved.entries_hash not in (None, item.entriesHash):
        raise _invalid(f"the hash of its entries is no longer {saved.entries_hash}")
    if saved.round_number not in (None, item.drawRound):
        raise _invalid(f"it did not use round {saved.round_number}")
    yield from _check_the_rule(item, saved)
    yield from _check_the_order(item, _drawn_entries(item_url), entry_id)


def _check_the_rule(item: _Item, saved: Saved) -> Iterator[str]:
    rule = "beacon" if item.drawRound or item.drawBeacon else "sealed" if item.entriesHash else "unsealed"
    for named in (item.drawRule, saved.rule):
        if named not in (None, rule):
            raise _invalid(f"it does not follow the rule that it named, {named}")
    if rule == "beacon" and not item.entriesHash:
        raise _invalid("it has a beacon but no hash of its entries")
    if rule == "unsealed":
        yield "This raffle dates from before draws were sealed. Its seed alone gives the order."
    if rule != "beacon":
        return
    if not (item.drawRound and drand.is_genuine(item.drawRound, item.drawBeacon or "")):
        raise _invalid(f"its beacon is not drand's signature of round {item.drawRound}")
    published = drand.time_of(item.drawRound)
    if item.startsAt and published < item.startsAt + BEACON_DELAY:
        raise _invalid(f"round {item.drawRound} came less than a minute after the entries closed")
    yield f"The beacon is drand's signature of round {item.drawRound}, from {published:%Y-%m-%d %H:%M:%S} UTC."
    if not (saved.entries_hash and saved.round_number):
        yield "To show that the list and the round were fixed before then, give --entries-hash and --round."


def _check_the_order(item: _Item, drawn: Iterator[str], entry_id: str | None) -> Iterator[str]:
    prefix = f"{item.drawSeed}:{item.entriesHash}:{item.drawBeacon or ''}" if item.entriesHash else item.drawSeed
    entry_ids, previous = [], ""
    for each in drawn:
        entry_ids.append(each)
        if (key := _sha256(f"{prefix}:{each}")) <= previous:
            raise _invalid(f"{each} is out of order at position {len(entry_ids)}")
        previous = key
    if item.entriesHash:
        if _sha256("".join(f"{each}\n" for each in sorted(entry_ids))) != item.entriesHash:
            raise _invalid(f"its entries do not hash to {item.entriesHash}")
        yield f"The entries hash to {item.entriesHash}, so none was added or left out after that hash was shown."
    yield f"All {len(entry_ids):,} entries stand in the order that the seed gives."
    if entry_id is not None:
        if entry_id not in entry_ids:
            raise ExplainedError(f"Entry {entry_id} is not in the draw. That is right if it was late or withdrawn.")
        yield f"Entry {entry_id} has position {entry_ids.index(entry_id) + 1:,}."


def _invalid(why: str) -> ExplainedError:
    return ExplainedError(f"The draw is NOT valid: {printable(why)}.")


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
