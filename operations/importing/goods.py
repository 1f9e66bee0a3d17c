"""Importing items. A new one gets its stock; an existing one gets the file's terms and keeps its counts."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from itertools import groupby

from common.databases import ORDERS, query
from common.refusals import Code, Refusal
from operations.importing.faults import BadFile
from operations.importing.resources import GoodsResource, Progress
from operations.importing.sheets import Source
from operations.importing.summary import PREVIEW_ROWS, Summary
from orders import catalog
from orders.models import Goods

_STATES = {
    None: "Open for sale now",
    Code.SALE_NOT_STARTED: "Not started",
    Code.SALE_PAUSED: "Paused",
    Code.SALE_ENDED: "Ended",
    Code.SOLD_OUT: "Out of stock",
}


def import_goods(source: Source, dry_run: bool, progress: Progress) -> Summary:
    resource = GoodsResource()
    rows = dict(resource.read(source, progress))
    existing = Goods.objects.in_bulk([row["id"] for row in rows.values()])
    items: dict[int, Goods] = {}
    to_save = []
    for number, row in rows.items():
        listing = catalog.Listing(row["id"], {name: row[name] for name in catalog.TERMS if name in row}, row["stock"])
        item = existing.get(listing.id)
        # An item that the file does not change is not even locked.
        if item is None or any(getattr(item, name) != value for name, value in listing.terms.items()):
            to_save.append(listing)
        try:
            items[listing.id] = catalog.as_listed(item, listing)
        except Refusal as refusal:
            resource.faults.add(number, refusal.detail)
    resource.faults.raise_if_any()

    created = len(rows) - len(existing)
    if not dry_run:
        try:
            saved = catalog.save_items(to_save)
        except Refusal as refusal:
            raise BadFile(f"An item changed during the import. {refusal.detail}") from None
        items |= {item.id: item for item, _ in saved}
        created = sum(is_new for _, is_new in saved)
        progress("Saving", 1)

    outcome = [f"Items: {created} created, {len(to_save) - created} changed, {len(rows) - len(to_save)} unchanged."]
    if created < len(rows):
        outcome.append("Existing items keep their stock: restock them to change it.")
    outcome += _states(items.values())
    return Summary(dry_run, outcome, resource.ignored_columns, list(rows.values())[:PREVIEW_ROWS])


def _states(items: Iterable[Goods]) -> Iterator[str]:
    [(now,)] = query(ORDERS, "SELECT now()")
    ids: dict[Code | None, list[int]] = defaultdict(list)
    for item in items:
        ids[item.why_not_on_sale(now) or (None if item.stock else Code.SOLD_OUT)].append(item.id)
    for state, label in _STATES.items():
        if ids[state] or state is None:
            yield f"{label}: {_in_ranges(ids[state]) or 'none'}"


def _in_ranges(ids: list[int]) -> str:
    runs = [[id for _, id in run] for _, run in groupby(enumerate(sorted(ids)), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 5 else ", ".join(map(str, run)) for run in runs)
