"""A drop's form. It also sets terms for all of the drop's items, and creates sizes."""

from typing import Any

from django import forms

from common import limits
from common.refusals import Code, Refusal
from operations.admin import fields
from operations.admin.terms import SaleTermsForm
from orders.catalog import SHARED_TERMS, Listing
from orders.models import Drop, Goods, Line

SIZE_ROWS = 40  # The page shows an empty one as those above it are filled in.
DIFFERS = "differs"  # Chosen in a list while the items do not agree. A NullBooleanField reads it as None.
_YES_OR_NO = [("True", "yes"), ("False", "no")]
CHOICES = {"line": [("", "none"), *Line.choices], "paused": _YES_OR_NO, "listed": _YES_OR_NO}


class DropForm(forms.ModelForm[Drop]):
    """For an operator who may change the drop, but not its items."""

    name = fields.text()
    limit_per_user = fields.limit(
        "Units that one buyer may hold of all its items together. Lowering it takes no order back."
    )

    def edited_terms(self) -> dict[str, Any]:
        return {}

    def new_sizes(self, items: list[Goods]) -> list[Listing]:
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


class WholeDropForm(DropForm, SaleTermsForm):
    """A term shows the value that all items have, and is empty if they differ. Only an edited one is written."""

    line = forms.ChoiceField(required=False, choices=[*CHOICES["line"], (DIFFERS, DIFFERS)])
    paused = forms.NullBooleanField(required=False, widget=forms.Select)
    listed = forms.NullBooleanField(
        required=False,
        widget=forms.Select,
        help_text="Unlisted items can be seen and bought only with the service key.",
    )
    takes_sizes = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        rows = range(1, SIZE_ROWS + 1) if self.takes_sizes else ()
        self.sizes = [SizeForm(number, self.data if self.is_bound else None) for number in rows]
        self.fields["price"].required = False
        items = list(Goods.objects.filter(drop_id=self.instance.pk)) if self.instance.pk else []
        self.has_items = bool(items)
        values = {name: {getattr(item, name) for item in items or [Goods()]} for name in SHARED_TERMS}
        self.differing = {name for name in SHARED_TERMS if len(values[name]) > 1}
        for name in SHARED_TERMS:
            self.initial[name] = None if name in self.differing else values[name].pop()
        for name in self.differing:
            self.fields[name].help_text = "The items differ. A value here is given to all of them."
        for name, choices in CHOICES.items():
            if name in self.differing:
                self.initial[name] = DIFFERS
            undecided = [(DIFFERS, "as each item has it")] * (self[name].value() == DIFFERS)
            self.fields[name].widget.choices = [*undecided, *choices]

    def clean(self) -> None:
        super().clean()
        if not all(size.is_valid() for size in self.sizes):
            self.add_error(None, "A row of the new sizes has a mistake.")
        elif "price" in self.changed_data and self.has_items and self.cleaned_data.get("price", 1) is None:
            self.add_error("price", "An item cannot be without a price.")
        elif not self.has_items and not self.errors:
            if not self._filled_rows() and self.edited_terms():
                self.add_error(None, "The terms belong to the drop's items, and it has none. Add a size below.")
            if self.cleaned_data["price"] is None and any(row["price"] is None for row in self._filled_rows()):
                self.add_error("price", "The new sizes need a price.")

    def edited_terms(self) -> dict[str, Any]:
        terms = {name: self.cleaned_data[name] for name in SHARED_TERMS if name in self.changed_data}
        undecided = {"line": DIFFERS, "paused": None, "listed": None}.items()
        return {name: None if value == "" else value for name, value in terms.items() if (name, value) not in undecided}

    def new_sizes(self, items: list[Goods]) -> list[Listing]:
        """Each copies the first of the drop's `items`, so that it cannot go on sale before the others."""
        copied = {name: getattr(items[0], name) for name in SHARED_TERMS} if items else {}
        names, sizes = {item.name for item in items}, []
        for row in self._filled_rows():
            name = f"{self.cleaned_data['name']}, {row['size']}"
            if name in names:  # Also the second of two clicks.
                raise Refusal(Code.INVALID_STATE, f"The drop already has “{name}”.")
            if len(name) > limits.MAX_TEXT_LENGTH:
                raise Refusal(Code.INVALID_REQUEST, f"“{name}” has over {limits.MAX_TEXT_LENGTH} characters.")
            if row["sku"] and (owner := Goods.objects.filter(sku=row["sku"]).first()):
                raise Refusal(Code.INVALID_STATE, f"The SKU {row['sku']} belongs to item {owner}.")
            names.add(name)
            own = {"name": name, "sku": row["sku"]} | ({"price": row["price"]} if row["price"] else {})
            sizes.append(Listing(None, copied | self.edited_terms() | own, row["stock"]))
        return sizes

    def _filled_rows(self) -> list[dict[str, Any]]:
        return [size.cleaned_data for size in self.sizes if size.has_changed()]
