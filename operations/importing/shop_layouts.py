"""The headings of Shopify's and WooCommerce's product exports, and what their columns mean."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from django.utils import timezone

from common import values
from operations.exporting.cells import original_text
from operations.importing import cell_readers as read
from operations.importing import variants
from operations.importing.columns import IGNORE, plain
from operations.importing.file_import import FileImport, NamedRow
from operations.importing.goods import GoodsImport
from operations.importing.shops import ShopImport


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
