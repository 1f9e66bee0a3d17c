"""The product exports of Shopify and WooCommerce.

Such a file holds a whole catalogue, which nobody wrote for us. So a row that cannot be an item is left out and named,
where our own layout would refuse the file. It has no shipping rate and no start, so its new items are paused.
"""

import hashlib
import re
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

from django.utils import timezone

from common import limits, values
from operations.exporting.formats import original_text
from operations.importing import cell_readers as read
from operations.importing import variants
from operations.importing.faults import quoted
from operations.importing.file_import import FileImport, NamedRow
from operations.importing.files.headers import IGNORE, plain
from operations.importing.goods import GoodsImport
from orders.items import catalog
from orders.models import Drop, Goods


class ShopImport(GoodsImport):
    required = ("name", "price")
    unique = ()
    by_handle = False
    readers = {
        **GoodsImport.readers,
        "name": read.Text(values.AnyText),
        "published": read.Published(bool, if_empty=True),
    }

    def _interpret(self, number: int, row: dict[str, Any]) -> None:
        """Turns the shop's own columns into terms, and adds `ships` and `key`, which stands in for a missing SKU."""
        raise NotImplementedError

    def add_fault(self, number: int, name: str | None, cause: str) -> None:
        named = "" if self._names[number] is None else f", {quoted(self._names[number])}"
        column = f", column {self.header.heading_of(name)}" if name in self.header.positions else ""
        self.left_out.setdefault(number, f"Left out: row {number}{named}{column}: {cause}")

    def _items(self, rows: list[NamedRow]) -> Iterator[NamedRow]:
        """Passes over, without a word, the rows that only add an image or only head their variants."""
        self._names: dict[int, object] = {}
        self._archived: set[int] = set()
        for (_, own), (number, cells) in zip(rows, variants.with_products_cells(rows, self.by_handle), strict=True):
            self._names[number] = cells["name"]
            is_image = all(own.get(name) is None for name in ("name", "sku", "price", *variants.OPTIONS))
            if not (is_image or str(cells.get("type")).casefold().startswith("variable")):
                if "archived" in (str(cells.get(name)).casefold() for name in variants.VISIBILITY):
                    self._archived.add(number)
                yield number, self._with_count(number, cells)

    def rows(self) -> Iterator[NamedRow]:
        """Of rows with one SKU, the first that is listed becomes the item."""
        rows = dict(super().rows())
        for number, row in rows.items():
            row["listed"] = all(row.get(name, True) for name in variants.VISIBILITY)
            self._interpret(number, row)
            if row["key"] and len(row["key"]) > limits.MAX_TEXT_LENGTH:
                row["key"] = f"{row['key'][:100]}/{hashlib.sha256(row['key'].encode()).hexdigest()[:16]}"
            row["sku"] = row.get("sku") or row["key"]
            if not row["sku"]:
                self.add_fault(number, None, "it has no SKU, and nothing else identifies it")
        firsts: dict[str, int] = {}
        for number in sorted(rows, key=lambda number: (number in self._archived, not rows[number]["listed"])):
            if number not in self.left_out and (first := firsts.setdefault(rows[number]["sku"], number)) != number:
                self.add_fault(number, None, f"row {first} has the same SKU, {quoted(rows[number]['sku'])}")
        return ((number, row) for number, row in rows.items() if number not in self.left_out)

    def _give_ids(self, rows: dict[int, dict[str, Any]]) -> None:
        """A row is the item with its SKU or its key. Else it gets its own id, unless an item of another name has it."""
        codes = [row[name] for row in rows.values() for name in ("sku", "key") if row[name]]
        id_by_sku = dict(Goods.objects.filter(sku__in=codes).values_list("sku", "id"))
        holders = Goods.objects.in_bulk([row["id"] for row in rows.values() if row.get("id")])
        taken = {id_by_sku.get(row["sku"]) for row in rows.values()}
        for number, row in list(rows.items()):
            wished, holder = row.get("id"), holders.get(row.get("id"))
            if not (goods_id := id_by_sku.get(row["sku"])):
                is_own = holder is None or holder.name in (row["name"], self._full_name(row))
                goods_id = id_by_sku.get(row["key"]) or (wished if is_own else None)
                goods_id = None if goods_id in taken else goods_id
                taken.add(goods_id)
                if number in self._archived and goods_id not in holders and row["key"] not in id_by_sku:
                    self.add_fault(number, None, "it is archived")  # One that was imported earlier gets unlisted.
                    del rows[number]
                elif wished and not goods_id:
                    self.notes["Rows that get a new id, as another item has theirs"].append(number)
            row["id"] = goods_id
        listings = catalog.with_ids([catalog.Listing(row["id"], {}) for row in rows.values()])
        for row, listing in zip(rows.values(), listings, strict=True):
            row["id"] = listing.id

    def _full_name(self, row: dict[str, Any]) -> str:
        """A long title is cut, and keeps the options that tell its variants apart."""
        ending = variants.name_ending(row)[: limits.MAX_TEXT_LENGTH // 2]
        room = limits.MAX_TEXT_LENGTH - len(ending)
        return f"{row['name']}{ending}" if len(row["name"]) <= room else f"{row['name'][: room - 1]}…{ending}"

    def _complete(self, row: dict[str, Any], item: Goods | None, drop: Drop | None) -> None:
        """What the file cannot say stays as staff have set it: the shipping rate, a higher limit, and the pause."""
        rates = [each.shipping for each in (item, drop) if each and each.shipping is not None]
        row.setdefault("shipping", next(iter(rates), Decimal("0.00")) if row["ships"] else None)
        row.setdefault("limit_per_user", item.limit_per_user if item else None)
        row.setdefault("paused", item.paused if item else not self.opens)
        if row.get("sold_individually"):
            row["limit_per_user"] = 1
        if item is None and row["shipping"] == 0:
            self.notes["New items that ship free, until you give them a rate"].append(row["id"])
        super()._complete(row, item, drop)


class ShopifyImport(ShopImport):
    shop = "Shopify"
    by_handle = True
    headings = {
        **dict.fromkeys(("URL handle", "Handle"), "parent"),  # Each pair is the newer heading and the older.
        **dict.fromkeys(("SKU", "Variant SKU"), "sku"),
        **dict.fromkeys(("Price", "Variant Price"), "price"),
        **dict.fromkeys(("Inventory quantity", "Variant Inventory Qty"), "stock"),
        **dict.fromkeys(("Requires shipping", "Variant Requires Shipping"), "ships"),
        **dict.fromkeys(("Published on online store", "Published"), "published"),
        **{f"{option} value": option for option in variants.OPTIONS},
        "Title": "name",
        "ID": IGNORE,  # Some apps add the product's, which all its variants share.
    }
    readers = {
        **ShopImport.readers,
        "parent": read.Label(values.AnyText, if_empty=None),
        "status": read.Published(bool, if_empty=True),
        "ships": read.YesOrNo(bool, if_empty=True),
    }

    def _interpret(self, number: int, row: dict[str, Any]) -> None:
        row.setdefault("ships", True)
        row["key"] = row.get("parent") and "/".join([row["parent"], *variants.options_of(row)])


class WooCommerceImport(ShopImport):
    shop = "WooCommerce"
    headings = {
        "Regular price": "price",
        "Date sale price starts": "sale_starts",
        "Date sale price ends": "sale_ends",
        "Visibility in catalog": "visibility",
        **{f"Attribute {option.removeprefix('option')} value(s)": option for option in variants.OPTIONS},
    }
    readers = {
        **ShopImport.readers,
        "type": read.Label(values.Text, if_empty="simple"),
        "visibility": read.Published(bool, if_empty=True),
        "sold_individually": read.YesOrNo(bool, if_empty=False),
        "sale_price": read.Money(values.Shipping, if_empty=None),
        "sale_starts": read.Time(values.Moment, if_empty=None),
        "sale_ends": read.EndTime(values.Moment, if_empty=None),
    }

    def _fewest_cells(self) -> int:
        """It writes a batch's rows before it knows the attributes of later ones, so a row may lack its last cells."""
        return 1 + max(at for name, at in self.header.positions.items() if name not in ("parent", *variants.OPTIONS))

    def cells(self) -> Iterator[NamedRow]:
        """The attributes of a product without variants only describe it, and only a sale price has dates."""
        for number, cells in super().cells():
            unread = [] if cells.get("parent") is not None else [*variants.OPTIONS]
            unread += [] if cells.get("sale_price") is not None else ["sale_starts", "sale_ends"]
            yield number, {name: cell for name, cell in cells.items() if name not in unread}

    def _interpret(self, number: int, row: dict[str, Any]) -> None:
        kinds = set(re.findall(r"[\w-]+", row.get("type", "simple").casefold()))
        if others := kinds - {"simple", "variation", "virtual", "downloadable"}:
            self.add_fault(number, "type", f"is {min(others)}")
        row["ships"] = "virtual" not in kinds
        row["key"] = row.get("id") and f"id:{row['id']}"  # As WooCommerce itself refers to a product without a SKU.
        row["name"] = original_text(row["name"]).replace("&amp;", "&")
        row |= {name: original_text(row[name]).replace("\\,", ",") for name in variants.OPTIONS if row.get(name)}
        if row.get("sale_price") is None or row["sale_price"] >= row["price"]:
            return
        now = timezone.now()
        if not (row.get("sale_starts") or now) <= now <= (row.get("sale_ends") or now):
            self.notes["Rows at their regular price, as their sale is not on now"].append(number)
        elif row["sale_price"]:
            row["price"] = row["sale_price"]
            self.notes["Rows at their sale price, which stays until you change it"].append(number)
        else:
            self.add_fault(number, "sale_price", "is 0")


class AnyGoodsImport(GoodsImport):
    @classmethod
    def for_headings(cls, headings: Sequence[str]) -> type[FileImport]:
        """Each shop is known by several headings together, since a file of one's own may have any one of them."""
        present = set(map(plain, headings))

        def has(*choices: str) -> bool:
            return not present.isdisjoint(map(plain, choices))

        if has("Title") and has("URL handle", "Handle") and has("Variant Price", "Option1 value", "Inventory quantity"):
            return ShopifyImport
        if has("Regular price") and has("Published", "Parent", "Sold individually?") and not has("price"):
            return WooCommerceImport
        return GoodsImport
