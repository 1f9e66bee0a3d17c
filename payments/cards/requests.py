"""Storing what orders asks of the provider. Each function returns the results that need no call."""

from collections.abc import Iterable, Sequence
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.conf import settings

from common import limits
from common.batches import grouped
from common.databases import PAYMENTS, transactional
from common.protocol.records import (
    CheckoutRecord,
    ReceiptRecord,
    RefundRecord,
    ResultRecord,
    ResultStatus,
    ReverseRecord,
)
from payments import charging, ledger, reversing
from payments.cards import rules
from payments.cards.batch import CheckoutBatch
from payments.models import REVERSAL_ATTEMPT, Checkout, CheckoutState, DeclineReason, Ending
from payments.providers import takes_cards

LOCK_TIMEOUT_MS = 5000  # Behind another worker's whole batch.


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def pay(requests: Sequence[CheckoutRecord]) -> list[ResultRecord]:
    batch = CheckoutBatch()
    order_sns = {request["orderSn"] for request in requests}
    checkouts, histories = _load(batch, order_sns), ledger.rows_by_order(order_sns)
    decided: list[CheckoutRecord] = []
    for request in requests:
        order_sn = request["orderSn"]
        history = histories[order_sn]
        is_reversed = any(row.attempt == REVERSAL_ATTEMPT for row in history)
        live = _live(checkouts[order_sn])
        if is_reversed or charging.stored_outcome(history, request.get("attempt") or 1):
            decided.append(request)
            if live and live.revision:  # An orders database that was restored has lost the reports that it had.
                _answer(batch, live)
        elif live:
            _answer(batch, live)
        else:
            checkouts[order_sn].append(batch.add(_new_checkout(batch, request)))
    batch.save()
    # The ledger alone answers these, with their stored outcome or as reversed. No balance is charged.
    results = charging.charge(decided) if decided else []
    for result in results:  # One may reach its order before the runner's does, and so make it paid.
        if result["status"] == ResultStatus.CHARGED and (paid := _live(checkouts[result["orderSn"]])) and paid.ship_to:
            result["shipTo"] = paid.ship_to
    return results


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def reverse(requests: Sequence[ReverseRecord], *, orphaned: bool = False) -> list[ResultRecord]:
    """For balances and cards alike: money goes back the way it came, whichever way is now in use."""
    order_sns = {request["orderSn"] for request in requests}
    if not _may_be_by_card(order_sns):
        return reversing.reverse(requests)
    batch = CheckoutBatch()
    checkouts = _load(batch, order_sns)
    others: list[ReverseRecord] = []
    for request in requests:
        if live := _live(checkouts[request["orderSn"]]):
            for earlier in request.get("refunds") or ():
                rules.refund_part(batch, live, earlier)
        for checkout in checkouts[request["orderSn"]]:
            checkout.orphaned |= orphaned
            rules.retry_refund(batch, checkout, checkout.retry + 1 if orphaned else request.get("retry") or 0)
        if live:
            rules.end(batch, live, Ending.EXPIRE if request.get("expire") else Ending.REVERSE)
            _answer(batch, live)
        else:
            others.append(request)
    batch.save()
    return reversing.reverse(others) if others else []


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def refund(requests: Sequence[RefundRecord]) -> list[ResultRecord]:
    """Numbered refunds, for balances and cards alike."""
    order_sns = {request["orderSn"] for request in requests}
    if not _may_be_by_card(order_sns):
        return reversing.refund(requests)
    batch = CheckoutBatch()
    checkouts = _load(batch, order_sns)
    others: list[RefundRecord] = []
    for request in requests:
        if live := _live(checkouts[request["orderSn"]]):
            rules.refund_part(batch, live, request)
            _answer(batch, live)
        else:
            others.append(request)
    batch.save()
    return reversing.refund(others) if others else []


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def give_up(checkout_id: int) -> None:
    """Take an operator's word that nobody has paid this session, and nobody can."""
    batch = CheckoutBatch()
    for checkout in batch.load(pk=checkout_id, state=CheckoutState.OPEN):
        rules.went_unpaid(batch, checkout, DeclineReason.CHECKOUT_EXPIRED)
        checkout.look_at = None
    batch.save()


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def note_receipts(receipts: Sequence[ReceiptRecord]) -> None:
    order_sns = {receipt["orderSn"] for receipt in receipts}
    if not _may_be_by_card(order_sns):
        return
    batch = CheckoutBatch()
    checkouts = _load(batch, order_sns)
    for receipt in receipts:
        if live := _live(checkouts[receipt["orderSn"]]):
            live.received = max(live.received, min(receipt["received"], live.revision))
            if live.received == live.revision and live.reply_at and live.reply_at > batch.now:
                live.reply_at = None
    batch.save()


def _may_be_by_card(order_sns: set[str]) -> bool:
    return takes_cards() or Checkout.objects.filter(order_sn__in=order_sns).exists()


def _answer(batch: CheckoutBatch, checkout: Checkout) -> None:
    """Have the runner send its results, and repeat the report among them until a receipt comes."""
    checkout.reply_at = batch.now
    if checkout.revision:
        checkout.received = min(checkout.received, checkout.revision - 1)


def _load(batch: CheckoutBatch, order_sns: set[str]) -> dict[str, list[Checkout]]:
    return grouped((str(checkout.order_sn), checkout) for checkout in batch.load(order_sn__in=order_sns))


def _live(checkouts: Iterable[Checkout]) -> Checkout | None:
    return next((checkout for checkout in checkouts if checkout.state != CheckoutState.DECLINED), None)


def _new_checkout(batch: CheckoutBatch, request: CheckoutRecord) -> Checkout:
    line_items, shipping = _line_items(request)
    pay_within = request.get("payWithinSeconds")
    return Checkout(
        order_sn=UUID(request["orderSn"]),
        attempt=request.get("attempt") or 1,
        user_id=request["userId"],
        amount=request["amount"],
        currency=request.get("currency") or settings.CURRENCY or "",
        name=", ".join(item["name"] for item in line_items)[: limits.MAX_TEXT_LENGTH],
        quantity=line_items[0]["quantity"] if len(line_items) == 1 and not shipping else 1,
        line_items=[item | {"price": str(item["price"])} for item in line_items],
        shipping=shipping,
        ship_to_countries=request.get("shipToCountries") or None,
        pay_within_seconds=pay_within and min(max(pay_within, 1), limits.MAX_PAY_WITHIN_SECONDS),
        traceparent=request.get("traceparent"),
        created_at=batch.now,
    )


def _line_items(request: CheckoutRecord) -> tuple[list[dict[str, Any]], Decimal]:
    """What the page lists, and the shipping. Only `amount` says what is charged, so they are made to add up to it."""
    amount, shipping = request["amount"], request.get("shipping") or Decimal(0)
    name, quantity = request.get("name") or f"Order {request['orderSn']}", max(1, request.get("quantity") or 1)
    items: list[dict[str, Any]] = [
        {"name": item.get("name") or name, "quantity": item["quantity"], "price": item["price"]}
        for item in request.get("lineItems") or ()
    ] or [{"name": name, "quantity": quantity, "price": round((amount - shipping) / quantity, 2)}]
    if shipping < amount == shipping + sum(item["quantity"] * item["price"] for item in items):
        return items, shipping
    return [{"name": name, "quantity": 1, "price": amount}], Decimal(0)
