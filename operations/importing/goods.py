"""Importing items. A new one gets its stock; an existing one gets the file's terms and keeps its counts."""

import copy
from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from itertools import groupby
from typing import Any

from django.contrib.admin.models import ADDITION, CHANGE, LogEntry
from django.contrib.auth.hashers import make_password
from django.contrib.auth.models import User as StaffUser
from django.contrib.contenttypes.models import ContentType

from common import limits, values
from common.batches import grouped
from common.databases import ORDERS, query, transactional
from common.refusals import Code, Refusal
from operations.importing import cell_readers as read
from operations.importing import variants
from operations.importing.faults import MAX_FAULTS, BadFile, quoted
from operations.importing.file_import import FileImport, NamedRow
from operations.importing.risky_columns import refuse_risky_columns
from operations.importing.summary import PREVIEW_ROWS, Approval, Change, Summary, digest, shown
from orders.items import catalog
from orders.items.item_terms import PayWithinSeconds
from orders.models import Drop, Goods

_PREVIEWED = {"stock", *catalog.TERMS}
_STATES = {
    None: "Open for sale now",
    Code.SALE_NOT_STARTED: "Not started",
    Code.SALE_PAUSED: "Paused",
    Code.SALE_ENDED: "Ended",
    Code.SOLD_OUT: "Out of stock",
}


class GoodsImport(FileImport):
    model = Goods
    required: Sequence[str] = ("id or sku", "name", "price", "stock")
    unique: Sequence[str] = ("id", "sku")
    max_rows = limits.MAX_IMPORT_ITEMS
    readers = {
        "id": read.Count(values.GoodsId, if_empty=None),
        "name": read.Text(values.Name),
        "price": read.Money(values.Price),
        "stock": read.Count(values.Stock),
        "limit_per_user": read.Count(values.BuyerLimit, if_empty=None),
        "max_unpaid_orders": read.Count(values.BuyerLimit, if_empty=None),
        "starts_at": read.Time(values.Moment, if_empty=None),
        "ends_at": read.EndTime(values.Moment, if_empty=None),
        "paused": read.YesOrNo(bool, if_empty=False),
        "listed": read.Published(bool, if_empty=True),
        "drop_id": read.Count(values.GoodsId, if_empty=None),
        "line": read.KindOfLine(str, if_empty=None),
        "sku": read.Sku(values.Name, if_empty=None),
        "shipping": read.Money(values.Shipping, if_empty=None),
        "pay_within_seconds": read.Count(PayWithinSeconds, if_empty=None),
        "requires_card": read.YesOrNo(bool, if_empty=False),
        "currency": read.Currency(str, if_empty=None),
        "parent": read.Label(values.Text, if_empty=None),
        **dict.fromkeys(variants.OPTIONS, read.Label(values.Text, if_empty=None)),
    }
    not_in_template = ("currency", "parent", *variants.OPTIONS)

    def cells(self) -> Iterator[NamedRow]:
        refuse_risky_columns(self.table, self.header)
        return self._items(list(super().cells()))

    def _items(self, rows: list[NamedRow]) -> Iterator[NamedRow]:
        """The rows that are meant as items."""
        has_variants = "parent" in self.header.positions
        for number, cells in variants.with_products_cells(rows, by_handle=False):
            if has_variants and cells["price"] is None:
                self.notes["Rows that are no item, as they have no price"].append(number)
            elif cells.get("id") is None and cells.get("sku") is None:
                self.add_fault(number, "id" if "id" in cells else "sku", "is empty")
            else:
                yield number, self._with_count(number, cells) if has_variants else cells

    def _with_count(self, number: int, cells: dict[str, Any]) -> dict[str, Any]:
        if variants.has_count(cells.get("stock")):
            return cells
        self.notes["Rows read as having no stock, as they have no count of their own"].append(number)
        return cells | {"stock": "0"}

    def run(self, dry_run: bool, approval: Approval | None = None) -> Summary:
        rows = dict(self.rows())
        self._give_ids(rows)
        existing = Goods.objects.in_bulk([row["id"] for row in rows.values()])
        items, to_save, changes = self._compare(rows, existing)
        left_out = [line for _, line in sorted(self.left_out.items())]
        if not items:
            raise BadFile(*left_out[:MAX_FAULTS])

        paused = [change.id for change in changes if change.term == "paused"]
        if paused and approval and not approval.staff.has_perm("orders.pause_goods"):
            raise BadFile(f"You have no permission to pause or resume an item, as this would: {_in_ranges(paused)}.")

        # Changes other than those that were approved, as when someone has edited an item since, are only shown.
        dry_run = dry_run or (approval is not None and approval.changes != digest(changes))
        if not dry_run:
            try:
                items |= {item.id: item for item in _save(to_save, changes, self.table.source.name, approval)}
            except Refusal as refusal:
                raise BadFile(refusal.detail) from None
            self.progress("Saving", 1)

        [(now,)] = query(ORDERS, "SELECT now()")
        created, unchanged = len(items.keys() - existing.keys()), len(items) - len(to_save)
        outcome = [f"Items: {created} created, {len(to_save) - created} changed, {unchanged} unchanged."]
        if existing:
            outcome.append("Existing items keep their stock: restock them to change it.")
        outcome += left_out
        outcome += [f"{note}: {_in_ranges(numbers)}" for note, numbers in self.notes.items()]
        outcome += _states(items.values(), now)
        on_sale_before = {item.id for item in existing.values() if _is_public_sale(item, now)}
        going_on_sale = [
            item for item in items.values() if _is_public_sale(item, now) and item.id not in on_sale_before
        ]
        first_rows = [self._shown(row) for row in rows.values() if row["id"] in items][:PREVIEW_ROWS]
        return Summary(dry_run, outcome, self.header, first_rows, changes, going_on_sale)

    def _shown(self, row: dict[str, Any]) -> dict[str, Any]:
        return {"id": row["id"]} | {name: row[name] for name in self.readers if name in row and name in _PREVIEWED}

    def _full_name(self, row: dict[str, Any]) -> str:
        return f"{row['name']}{variants.name_ending(row)}"

    def _complete(self, row: dict[str, Any], item: Goods | None, drop: Drop | None) -> None:
        row["name"] = self._full_name(row)

    def _give_ids(self, rows: dict[int, dict[str, Any]]) -> None:
        """A row without an id is the item that has its SKU, or else a new one with the next id."""
        skus = [row["sku"] for row in rows.values() if row.get("sku")]
        id_by_sku = dict(Goods.objects.filter(sku__in=skus).values_list("sku", "id"))
        row_by_id = {row["id"]: number for number, row in rows.items() if row.get("id")}
        listings = catalog.with_ids([catalog.Listing(row.get("id"), row) for row in rows.values()])
        for (number, row), listing in zip(rows.items(), listings, strict=True):
            row["id"], owner = listing.id, id_by_sku.get(row.get("sku"))
            if owner and (owner != row["id"] or row_by_id.get(owner, number) != number):
                self.add_fault(number, "sku", f"{quoted(row['sku'])} belongs to item {owner}")
        self.faults.raise_if_any()

    def _compare(
        self, rows: dict[int, dict[str, Any]], existing: dict[int, Goods]
    ) -> tuple[dict[int, Goods], list[catalog.Listing], list[Change]]:
        """The items as they would be, what to save, and how existing items would change."""
        drops = Drop.objects.in_bulk({row["drop_id"] for row in rows.values() if row.get("drop_id")})
        items, to_save, changes = {}, [], []
        for number, row in rows.items():
            drop, item = drops.get(row.get("drop_id")), existing.get(row["id"])
            self._complete(row, item, drop)
            if len(row["name"]) > limits.MAX_TEXT_LENGTH:
                self.add_fault(number, "name", f"is longer than {limits.MAX_TEXT_LENGTH} characters with its options")
            if row.get("drop_id") and not drop:
                self.add_fault(number, "drop_id", f"there is no drop {row['drop_id']}: create it first")
                continue
            terms = {name: row[name] for name in catalog.TERMS if name in row}
            if drop:
                terms |= _left_to_the_drop(row, drop, item)
            own = []
            if item:
                # Only what is shown as a change is written. An item with none is not even locked.
                changed = {name: value for name, value in terms.items() if getattr(item, name) != value}
                own = [Change(item.id, name, shown(getattr(item, name)), shown(terms[name])) for name in changed]
                terms = terms if "drop_id" in changed else changed  # Its drop must not fill in what the file gives.
            listing = catalog.Listing(row["id"], terms, row["stock"])
            try:
                items[row["id"]] = catalog.as_listed(copy.copy(item), listing, drop)
                to_save += [listing] if terms else []
                changes += own
            except Refusal as refusal:
                field, _, cause = refusal.detail.partition(": ")
                if (name := self.columns().named(field)) in self.header.positions:
                    self.add_fault(number, name, cause)
                else:
                    self.add_fault(number, None, refusal.detail)
        self.faults.raise_if_any()
        return items, to_save, changes


def _left_to_the_drop(row: dict[str, Any], drop: Drop, item: Goods | None) -> dict[str, Any]:
    """An empty cell means the drop's term. An item that joins also takes those for which the file has no column."""
    theirs = catalog.terms_of(drop)
    if item and item.drop_id == drop.id:
        return {name: value for name, value in theirs.items() if name in row and row[name] is None}
    return {name: value for name, value in theirs.items() if row.get(name, catalog.UNSET[name]) is catalog.UNSET[name]}


@transactional(ORDERS)
def _save(listings: list[catalog.Listing], changes: list[Change], file: str, approval: Approval | None) -> list[Goods]:
    """Writes each item's history first, so that items on sale stay locked for less time."""
    if not listings:
        return []
    changed = {goods_id: "; ".join(map(str, own)) for goods_id, own in groupby(changes, lambda change: change.id)}
    staff = approval.staff if approval else _command_line_user()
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


def _command_line_user() -> StaffUser:
    """Django's log has no entry without a user. This one cannot log in, and no form accepts its name's brackets."""
    locked_out = {"is_active": False, "password": make_password(None)}
    return StaffUser.objects.get_or_create(username="(command line)", defaults=locked_out)[0]


def _why_closed(item: Goods, now: datetime) -> Code | None:
    return item.why_not_on_sale(now) or (None if item.stock else Code.SOLD_OUT)


def _is_public_sale(item: Goods, now: datetime) -> bool:
    return item.listed and _why_closed(item, now) is None


def _states(items: Collection[Goods], now: datetime) -> Iterator[str]:
    ids = grouped((_why_closed(item, now), item.id) for item in items)
    for state, label in _STATES.items():
        if ids[state] or state is None:
            yield f"{label}: {_in_ranges(ids[state]) or 'none'}"
    if unlisted := [item.id for item in items if not item.listed]:
        yield f"Unlisted, so sold only with the service key: {_in_ranges(unlisted)}"


def _in_ranges(ids: list[int]) -> str:
    runs = [[id for _, id in run] for _, run in groupby(enumerate(sorted(ids)), lambda pair: pair[1] - pair[0])]
    return ", ".join(f"{run[0]}-{run[-1]}" if len(run) > 5 else ", ".join(map(str, run)) for run in runs)
