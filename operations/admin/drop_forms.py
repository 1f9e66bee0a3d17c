"""A drop's form. It also sets terms for all of the drop's items, and creates sizes."""

from typing import Any

from django import forms

from common import limits
from common.refusals import Code, Refusal
from operations.admin import fields
from operations.admin.terms import SaleTermsForm
from orders.items.catalog import SHARED_TERMS, Listing
from orders.models import Drop, Goods

SIZE_ROWS = 40  # The page shows an empty one as those above it are filled in.


class DropForm(forms.ModelForm[Drop]):
    """For an operator who may change the drop, but not its items."""

    name = fields.text()
    limit_per_user = fields.limit(
        "Units that one buyer may hold of all its items together. Lowering it takes no order back."
    )

    def edited_terms(self) -> dict[str, Any]:
        return {}

    def new_sizes(self, items: list[Goods], drop_name: str) -> list[Listing]:
        return []


class SizeForm(forms.Form):
    size = fields.text()
    sku = fields.text(label="SKU", required=False, empty_value=None)
    stock = forms.IntegerField(label="Units", min_value=0, max_value=limits.MAX_STOCK)
    price = fields.amount(label="Own price", required=False)

    def __init__(self, number: int, data: Any) -> None:
        super().__init__(data, prefix=f"size{number}", empty_permitted=True, use_required_attribute=False)
        for field in self:
            # The style sheet tells an empty row by its placeholders.
            field.field.widget.attrs |= {"aria-label": f"{field.label} in row {number}", "placeholder": " "}
            field.field.widget.attrs["autocomplete"] = "off"


class WholeDropForm(DropForm, SaleTermsForm):
    """It shows the drop's own terms. One that the operator edits is given to all its items."""

    price = fields.amount(required=False)
    takes_sizes = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        rows = range(1, SIZE_ROWS + 1) if self.takes_sizes else ()
        self.sizes = [SizeForm(number, self.data if self.is_bound else None) for number in rows]

    def clean(self) -> None:
        super().clean()
        if not all(size.is_valid() for size in self.sizes):
            self.add_error(None, "A row of the new sizes has a mistake.")
        elif self.cleaned_data.get("price", 1) is None:
            if "price" in self.changed_data:
                self.add_error("price", "An item cannot be without a price.")
            elif any(row["price"] is None for row in self._filled_rows()):
                self.add_error("price", "The new sizes need a price.")

    def edited_terms(self) -> dict[str, Any]:
        return {name: self.cleaned_data[name] for name in SHARED_TERMS if name in self.changed_data}

    def new_sizes(self, items: list[Goods], drop_name: str) -> list[Listing]:
        known, sizes = {_size_of(item.name, drop_name): item.name for item in items}, []
        for row in self._filled_rows():
            name = f"{drop_name}, {row['size']}"
            if same := known.get(_size_of(name, drop_name)):  # Also the second of two clicks.
                raise Refusal(Code.INVALID_STATE, f"The drop already has “{same}”.")
            if row["sku"] and (owner := Goods.objects.filter(sku=row["sku"]).first()):
                raise Refusal(Code.INVALID_STATE, f"The SKU {row['sku']} belongs to item {owner}.")
            known[_size_of(name, drop_name)] = name
            own = {"name": _short_enough(name), "sku": row["sku"]} | ({"price": row["price"]} if row["price"] else {})
            sizes.append(Listing(None, own, row["stock"]))
        return sizes

    def _filled_rows(self) -> list[dict[str, Any]]:
        return [size.cleaned_data for size in self.sizes if size.has_changed()]


def new_names(items: list[Goods], old: str, new: str) -> dict[int, str]:
    """For the items that are named after a drop that is being renamed."""
    theirs = [item for item in items if item.name.startswith(f"{old}, ") and old != new]
    return {item.id: _short_enough(new + item.name.removeprefix(old)) for item in theirs}


def _size_of(name: str, drop_name: str) -> str:
    """The API names items as it likes, so one may still have a former name of its drop before its size."""
    size = name.removeprefix(drop_name) if name.startswith(f"{drop_name}, ") else name.rpartition(",")[2]
    return size.strip(", ").casefold()


def _short_enough(name: str) -> str:
    if len(name) > limits.MAX_TEXT_LENGTH:
        raise Refusal(Code.INVALID_REQUEST, f"“{name}” has over {limits.MAX_TEXT_LENGTH} characters.")
    return name
