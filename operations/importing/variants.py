"""Files whose column `parent` ties variants to their products, as Shopify and WooCommerce export them.

WooCommerce gives a product a row without a price, and its variants name that row by its SKU or as `id:17`. In
Shopify's file all the rows of a product have the same handle. The first has the title and is a variant itself.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from operations.importing.cell_readers import is_unpublished
from operations.importing.file_import import NamedRow

OPTIONS = ("option1", "option2", "option3")
_NEVER_INHERITED = {"id", "sku", "price", "stock", *OPTIONS}
_ONLY_VARIANT = "Default Title"  # Shopify's option value for a product that has no options.
# WooCommerce leaves the stock empty if it keeps no count, and writes "parent" if the variants share one.
# In both shops it can be negative.
_NO_COUNT = re.compile(r"parent|'?-[0-9]+")


@dataclass
class Variants:
    items: list[NamedRow] = field(default_factory=list)
    rows_without_price: list[int] = field(default_factory=list)  # Parents, and rows that only add an image.
    rows_without_count: list[int] = field(default_factory=list)


def with_parents_cells(rows: Sequence[NamedRow]) -> Variants:
    products = [cells for _, cells in rows if cells["parent"] is None]
    by_reference = {f"id:{cells['id']}": cells for cells in products if cells.get("id") is not None}
    by_reference |= {str(cells["sku"]): cells for cells in products if cells.get("sku") is not None}
    first_named = {str(cells["parent"]): cells for _, cells in reversed(rows) if cells["name"] is not None}
    variants = Variants()
    for number, cells in rows:
        if cells["price"] is None:
            variants.rows_without_price.append(number)
            continue
        own = dict(cells)
        if cells["parent"] is not None:
            key = str(cells["parent"])
            _inherit(own, by_reference.get(key) or (first_named.get(key, {}) if cells["name"] is None else {}))
        if own["stock"] is None or _NO_COUNT.fullmatch(str(own["stock"])):
            own["stock"] = "0"
            variants.rows_without_count.append(number)
        variants.items.append((number, own))
    return variants


def full_name(row: dict[str, Any]) -> str:
    """Such as `Plain tee - M / Red`."""
    options = [row[name] for name in OPTIONS if row.get(name) not in (None, _ONLY_VARIANT)]
    return f"{row['name']} - {' / '.join(options)}" if options else str(row["name"])


def _inherit(own: dict[str, Any], parent: dict[str, Any]) -> None:
    own |= {name: cell for name, cell in parent.items() if own[name] is None and name not in _NEVER_INHERITED}
    if is_unpublished(parent.get("listed")):  # WooCommerce calls the variants of a private product published.
        own["listed"] = parent["listed"]
