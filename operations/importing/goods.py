"""Importing items. A new one gets its stock; an existing one gets the file's terms and keeps its counts."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import groupby

from django.contrib.admin.models import ADDITION, CHANGE, LogEntry
from django.contrib.contenttypes.models import ContentType

from common.databases import ORDERS, query, transactional
from common.refusals import Code, Refusal
from operations.command_line_user import command_line_user
from operations.importing.faults import BadFile, quoted
from operations.importing.resources import GoodsResource, Progress
from operations.importing.sheets import Source
from operations.importing.summary import PREVIEW_ROWS, Approval, Change, Summary, digest, shown
from orders import catalog
from orders.models import Goods

_STATES = {
    None: "Open for sale now",
    Code.SALE_NOT_STARTED: "Not started",
    Code.SALE_PAUSED: "Paused",
    Code.SALE_ENDED: "Ended",
    Code.SOLD_OUT: "Out of stock",
}


def import_goods(source: Source, dry_run: bool, progress: Progress, approval: Approval | None = None) -> Summary:
    resource = GoodsResource()
    rows = dict(resource.read(source, progress))
    existing = Goods.objects.in_bulk([row["id"] for row in rows.values()])
    unknown_drops = catalog.unknown_drops(row.get("drop_id") for row in rows.values())
    items: dict[int, Goods] = {}
    to_save, changes = [], []
    for number, row in rows.items():
        if row.get("drop_id") in unknown_drops:
            resource.faults.add(number, f"there is no drop {row['drop_id']}: create it first", "drop_id")
        terms = {name: row[name] for name in catalog.TERMS if name in row}
        if item := existing.get(row["id"]):
            # Only what is shown as a change is written. An item with none is not even locked.
            terms = {name: value for name, value in terms.items() if getattr(item, name) != value}
            changes += [Change(item.id, name, shown(getattr(item, name)), shown(new)) for name, new in terms.items()]
        listing = catalog.Listing(row["id"], terms, row["stock"])
        if terms:
            to_save.append(listing)
        try:
            items[listing.id] = catalog.as_listed(item, listing)
        except Refusal as refusal:
            resource.faults.add(number, refusal.detail)
    resource.faults.raise_if_any()

    # Changes other than those that were approved, as when someone has edited an item since, are only shown.
    dry_run = dry_run or (approval is not None and approval.changes != digest(changes))
    if not dry_run:
        try:
            items |= {item.id: item for item in _save(to_save, changes, source.name, approval)}
        except Refusal as refusal:
            raise BadFile(refusal.detail) from None
        progress("Saving", 1)

    created = len(rows) - len(existing)
    outcome = [f"Items: {created} created, {len(to_save) - created} changed, {len(rows) - len(to_save)} unchanged."]
    if existing:
        outcome.append("Existing items keep their stock: restock them to change it.")
    outcome += _states(items.values())
    first_rows = list(rows.values())[:PREVIEW_ROWS]
    return Summary(dry_run, outcome, resource.ignored_columns, first_rows, changes, resource.unmatched_columns)


@transactional(ORDERS)
def _save(listings: list[catalog.Listing], changes: list[Change], file: str, approval: Approval | None) -> list[Goods]:
    """Writes each item's history first, so that items on sale stay locked for less time."""
    if not listings:
        return []
    changed = {goods_id: "; ".join(map(str, own)) for goods_id, own in groupby(changes, lambda change: change.id)}
    staff = approval.staff if approval else command_line_user()
    kind = ContentType.objects.get_for_model(Goods)
    entries = [
        LogEntry(
            user=staff,
            content_type=kind,
            object_id=str(listing.id),
            object_repr=f"Item {listing.id}",
            action_flag=CHANGE if listing.id in changed else ADDITION,
            change_message=f"Import of {quoted(file)}: {changed.get(listing.id, 'added')}.",
        )
        for listing in listings
    ]
    LogEntry.objects.bulk_create(entries, batch_size=1000)
    saved = catalog.save_items(listings, made_by=staff.get_username())
    for item, is_new in saved:
        if not is_new and item.id not in changed:
            raise BadFile(f"Someone added item {item.id} during the import. Import the file again.")
    return [item for item, _ in saved]


def _states(items: Collection[Goods]) -> Iterator[str]:
    [(now,)] = query(ORDERS, "SELECT now()")
    ids: dict[Code | None, list[int]] = defaultdict(list)
    for item in items:
        ids[item.why_not_on_sale(now) or (None if item.stock else Code.SOLD_OUT)].append(item.id)
    for state, label in _STATES.items():
        if ids[state] or state is None:
            yield f"{label}: {_in_ranges(ids[state]) or 'none'}"
    if unlisted := [item.id for item in items if not item.listed]:
        yield f"Unlisted, so sold only with the service key: {_in_ranges(unlisted)}"


def _in_ranges(ids: list[int]) -> str:
    runs = [[id for _, id in run] for _, run in groupby(enumerate(sorted(ids)), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 5 else ", ".join(map(str, run)) for run in runs)
