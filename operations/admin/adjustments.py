"""Refunding part of an order, taking units back and swapping them. The form is on the order's page."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from django import forms
from django.contrib import messages
from django.db.models import F
from django.db.models.functions import Abs
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect, QueryDict

from common import limits
from common.databases import ORDERS, transactional
from common.refusals import Code, Refusal
from operations.admin import columns, fields
from operations.admin.actions import ALREADY_DONE, OnceOnly, locked
from operations.admin.lists import ListAdmin
from operations.display import money
from operations.timeline import wording
from orders.after_sale import adjusting
from orders.after_sale.returns import Return
from orders.models import Goods, Order

OTHER_ITEMS_OFFERED = 200  # As replacements, beside those of the item's own drop.
CHANGED_MEANWHILE = "The order has had another adjustment since this form was opened. Read it above, then decide again."


class ReturnRow(NamedTuple):
    item: str
    left: int
    quantity: forms.BoundField
    restock: forms.BoundField
    replace_with: forms.BoundField


class OrderForm(OnceOnly):
    """A form on the order's page that makes an adjustment."""

    name_on_the_page: str
    asked: dict[str, Any]  # The fields of its request, once it is valid.
    adjustments_seen = forms.IntegerField(widget=forms.HiddenInput)

    def __init__(self, order: Order, data: QueryDict | None = None) -> None:
        super().__init__(data, initial={"adjustments_seen": order.adjustments.count()})
        self.order = order

    def in_words(self) -> list[str]:
        raise NotImplementedError


class AdjustmentForm(OrderForm):
    """`adjusting` checks the amounts. A check here would refuse the second of two clicks, which is only a repeat."""

    name_on_the_page = "adjustment"
    refund = fields.amount(maximum=limits.MAX_ORDER_AMOUNT, required=False)
    paid_outside = forms.BooleanField(
        label="Already paid by other means", required=False, help_text="The refund is only booked. No money moves."
    )
    note = fields.Lines(max_length=limits.MAX_TEXT_LENGTH, empty_value=None, help_text="For the timeline.")

    def __init__(self, order: Order, data: QueryDict | None = None) -> None:
        super().__init__(order, data)
        self.left = adjusting.left_of(order)
        self.goods_ids = list(dict.fromkeys(each.goods_id for each in order.all_line_items))
        for id in self.goods_ids:
            self.fields[f"quantity_{id}"] = forms.IntegerField(required=False, min_value=0)
            self.fields[f"restock_{id}"] = forms.BooleanField(required=False)
            self.fields[f"replace_with_{id}"] = fields.row_id(required=False, widget=forms.Select)
        refund = self.fields["refund"]
        refund.widget.attrs["max"] = self.left.money
        shipping = f" The shipping was {money(order.shipping)}." if order.shipping else ""
        refund.help_text = f"{money(self.left.money)} is left to refund.{shipping}"

    @property
    def has_anything_left(self) -> bool:
        return bool(self.left.money or any(self.left.units.values()))

    @property
    def left_afterwards(self) -> str:
        return money(self.left.money - self.cleaned_data["refund"])

    def rows(self) -> Iterator[ReturnRow]:
        items = Goods.objects.in_bulk(self.goods_ids)
        for id in self.goods_ids:
            if left := self.left.units.get(id):
                row = ReturnRow(str(items.get(id, id)), left, *(self[f"{name}_{id}"] for name in ReturnRow._fields[2:]))
                row.quantity.field.widget.attrs |= {"max": left, "aria-label": f"Units of {row.item} that come back"}
                row.restock.field.widget.attrs["aria-label"] = f"Put {row.item} back on sale"
                row.replace_with.field.widget.attrs["aria-label"] = f"Swap {row.item} for"
                row.replace_with.field.widget.choices = [("", "nothing"), *_replacements(items.get(id))]
                yield row

    def clean(self) -> None:
        data = self.cleaned_data
        self.returns: list[Return] = []
        for id in self.goods_ids:
            quantity, restock, replace_with = (data.get(f"{name}_{id}") for name in ReturnRow._fields[2:])
            if quantity:
                self.returns.append(Return(id, quantity, bool(restock), replace_with))
            elif restock or replace_with:
                self.add_error(f"quantity_{id}", "Say how many units come back.")
        self.asked = {"returns": self.returns, **{name: data.get(name) for name in ("refund", "paid_outside", "note")}}
        if not (self.errors or data["refund"]):
            if data["paid_outside"]:
                self.add_error("refund", "Say how much was paid.")
            elif not self.returns:
                self.add_error(None, "Give an amount to refund, units that come back, or both.")

    def in_words(self) -> list[str]:
        ids = [*self.goods_ids, *(each.replace_with for each in self.returns if each.replace_with)]
        names = dict(Goods.objects.filter(id__in=ids).values_list("id", "name"))
        data = self.cleaned_data
        return list(wording.adjustment(self.returns, data["refund"], data["paid_outside"], names))


def _replacements(item: Goods | None) -> Iterator[tuple[str, list[tuple[int, str]]]]:
    if item is None:
        return
    own = list(Goods.objects.filter(drop_id=item.drop_id).order_by("id")) if item.drop_id else [item]
    nearest = Goods.objects.exclude(id__in=[each.id for each in own]).order_by(Abs(F("id") - item.id))
    others = sorted(nearest[:OTHER_ITEMS_OFFERED], key=lambda each: each.id)
    for group, items in (("Its drop" if item.drop_id else "The same item", own), ("Other items", others)):
        if items:
            yield group, [(each.id, f"{each} ({each.stock:,} free)") for each in items]


def submit(model_admin: ListAdmin, request: HttpRequest, form: OrderForm) -> HttpResponse | OrderForm:
    """Ask first, then adjust. Returns the form if it must be shown again, with all that was typed."""
    order = form.order
    if not form.is_valid() or "edit" in request.POST:
        return form
    try:
        outcome = _decide(model_admin, request, form)
    except Refusal as refusal:
        # Nothing was applied, and the operator now sees the order as it is. So the next try is a new request.
        renewed = {name: form[name].initial for name in ("key", "adjustments_seen")}
        again = type(form)(order, request.POST.dict() | renewed)  # type: ignore[arg-type]
        again.add_error(None, _explain(refusal))
        return again
    if outcome.is_repeat:
        messages.warning(request, ALREADY_DONE)
    elif "confirmed" in request.POST:
        messages.success(request, _as_done(outcome, form))
    else:
        described = model_admin.describe(order)
        return model_admin.page(request, "confirm_adjustment", "Adjust this order?", form=form, order=described)
    # Without a fragment of its own, a redirect keeps the form's, and the browser scrolls past the confirmation.
    return HttpResponseRedirect(f"{columns.page_url(order)}#top")


@transactional(ORDERS)
def _decide(model_admin: ListAdmin, request: HttpRequest, form: OrderForm) -> adjusting.Adjusted:
    """Until the operator confirms, it is only rehearsed. So they are never asked about what would be refused."""
    order, data = form.order, form.cleaned_data
    asked = adjusting.AdjustmentRequest(str(order.pk), data["key"], made_by=request.user.get_username(), **form.asked)
    earlier = locked(order).adjustments
    # Two people may be answering the same complaint.
    if earlier.count() != data["adjustments_seen"] and not earlier.filter(idempotency_key=data["key"]).exists():
        raise Refusal(Code.INVALID_STATE, CHANGED_MEANWHILE)
    is_confirmed = "confirmed" in request.POST
    outcome = adjusting.adjust([asked])[0] if is_confirmed else adjusting.rehearse(asked)
    if isinstance(outcome, Refusal):
        raise outcome
    if is_confirmed and not outcome.is_repeat:
        model_admin.log_addition(request, order, _as_done(outcome, form))
    return outcome


def _as_done(outcome: adjusting.Adjusted, form: OrderForm) -> str:
    return f"Made adjustment {outcome.document['number']}: {' '.join(form.in_words())}"


def _explain(refusal: Refusal) -> str:
    if refusal.code == Code.IDEMPOTENCY_KEY_REUSED:
        return CHANGED_MEANWHILE
    goods_id = refusal.facts.get("goodsId")
    item = Goods.objects.filter(id=goods_id).first() if isinstance(goods_id, int) else None
    return f"{item.name}: {refusal.detail}" if item else refusal.detail
