"""Files whose column `parent` ties variants to their products.

WooCommerce gives a product a row without a price, and its variants name that row by its SKU or as `id:17`. In
Shopify's file all the rows of a product have the same handle. The first has the title and is a variant itself.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from operations.importing.cell_readers import is_published
from operations.importing.file_import import NamedRow

OPTIONS = tuple(f"option{number}" for number in range(1, 11))  # Shopify has three, and WooCommerce any number.
VISIBILITY = ("listed", "published", "status", "visibility")  # Each of these can hide an item.
_NEVER_INHERITED = {"id", "sku", "type", "price", "sale_price", "sale_starts", "sale_ends", "stock", *OPTIONS}
_ONLY_VARIANT = "Default Title"  # Shopify's option value for a product that has no options.
# WooCommerce leaves the stock empty if it keeps no count, and writes "parent" if the variants share one.
# In both shops it can be negative.
_NO_COUNT = re.compile(r"parent|'?[-−][0-9]+([.,]0+)?")


def with_products_cells(rows: Sequence[NamedRow], by_handle: bool) -> Iterator[NamedRow]:
    """Without `by_handle`, a row that has a name of its own takes nothing from earlier rows with the same `parent`."""
    products = [cells for _, cells in rows if cells.get("parent") is None]
    by_reference = {f"id:{cells['id']}".removesuffix(".0"): cells for cells in products if cells.get("id") is not None}
    by_reference |= {str(cells["sku"]): cells for cells in products if cells.get("sku") is not None}
    first_named = {str(cells.get("parent")): cells for _, cells in reversed(rows) if cells["name"] is not None}
    for number, cells in rows:
        product: dict[str, Any] = {}
        if cells.get("parent") is not None:
            key = str(cells["parent"])
            product = by_reference.get(key) or (first_named.get(key, {}) if by_handle or cells["name"] is None else {})
        yield number, cells | {name: cell for name, cell in product.items() if _is_taken(name, cell, cells[name])}


def has_count(stock: object) -> bool:
    return stock is not None and not _NO_COUNT.fullmatch(str(stock))


def options_of(row: dict[str, Any]) -> list[str]:
    return [row[name] for name in OPTIONS if row.get(name) not in (None, _ONLY_VARIANT)]


def name_ending(row: dict[str, Any]) -> str:
    """Such as ` - M / Red`. WooCommerce has put some variants' options in their names already, as ` - M, Red`."""
    named = f", {', '.join(re.split(' [-–] ', row['name'])[1:])}, "
    options = [option for option in options_of(row) if f", {option}, " not in named]
    return f" - {' / '.join(options)}" if options else ""


def _is_taken(name: str, products: object, own: object) -> bool:
    """WooCommerce calls a private product's variants published, and keeps the limit of one with the product alone."""
    if products is None or name in _NEVER_INHERITED:
        return False
    return own is None or name == "sold_individually" or (name in VISIBILITY and not is_published(products))
