"""Storing pay requests for the provider, and what else changes a checkout without a call."""

from collections.abc import Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

from django.conf import settings

from common import limits
from common.databases import PAYMENTS, as_json, query, transactional
from common.protocol.records import CheckoutRecord, ReceiptRecord, ResultRecord, ResultStatus
from payments import charging
from payments.batch import LOCK_CHECKOUTS, LOCK_TIMEOUT_MS, Batch
from payments.cards import rules, turns
from payments.models import Card, CardStatus, Checkout, DeclineReason
from payments.providers import takes_cards

# A restore can lose a charge, whose request is then replayed. The idempotency key finds that charge again, but a
# provider keeps a key for only a day. So an older order gets a page, and its card is not charged twice.
OLDEST_ORDER_TO_CHARGE = timedelta(hours=23)

# The report is not repeated any more. A reply that is due already answers a new request, and still leaves.
NOTE_RECEIPTS = """
    UPDATE checkout SET received = greatest(checkout.received, least(r.received, revision)),
        reply_at = CASE WHEN r.received < revision OR reply_at <= clock_timestamp() THEN reply_at END
    FROM (
        SELECT "orderSn", max(received) AS received
        FROM jsonb_to_recordset(%(receipts)s) AS r ("orderSn" uuid, received int) GROUP BY 1
    ) AS r
    WHERE order_sn = r."orderSn" AND revision > 0
"""


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def pay(requests: Sequence[CheckoutRecord]) -> list[ResultRecord]:
    """Returns the results that need no call."""
    batch = Batch()
    orders = batch.orders({request["orderSn"] for request in requests})
    decided: list[CheckoutRecord] = []
    new: list[Checkout] = []
    for request in requests:
        order = orders[request["orderSn"]]
        if order.reversal or charging.stored_outcome(order.outcomes, request.get("attempt") or 1):
            decided.append(request)
            if order.reporter and order.reporter.revision:  # A restored orders database has lost its reports.
                batch.answer(order)
        elif order.live:
            batch.answer(order)
        else:
            order.checkouts.append(checkout := _new_checkout(batch, request))
            checkout.order = order
            new.append(checkout)
    _find_cards(batch, [checkout for checkout in new if checkout.card_id])
    turns.give_out(new)
    batch.save()
    # The ledger alone answers these, with their stored outcome or as reversed. No balance is charged.
    results = charging.charge(decided) if decided else []
    for result in results:  # One may reach its order before the runner's does, and so make it paid.
        if result["status"] == ResultStatus.CHARGED and (paid := orders[result["orderSn"]].live) and paid.ship_to:
            result["shipTo"] = paid.ship_to
    return results


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def give_up(checkout_id: int) -> None:
    """Take an operator's word that nobody has paid this session, and nobody can."""
    batch = Batch()
    for checkout in batch.checkouts([checkout_id]):
        if checkout.url or checkout.is_undecided:
            rules.went_unpaid(batch, checkout, DeclineReason.CHECKOUT_EXPIRED)
            checkout.look_at = None
    batch.save()


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def note_receipts(receipts: Sequence[ReceiptRecord]) -> None:
    if may_be_by_card({receipt["orderSn"] for receipt in receipts}):
        query(PAYMENTS, f"{LOCK_CHECKOUTS}; {NOTE_RECEIPTS}", receipts=as_json(receipts))


def may_be_by_card(order_sns: set[str]) -> bool:
    return takes_cards() or Checkout.objects.filter(order_sn__in=order_sns).exists()


def _find_cards(batch: Batch, charges: Sequence[Checkout]) -> None:
    cards = Card.objects.filter(status=CardStatus.SAVED).in_bulk([checkout.card_id for checkout in charges])
    for checkout in charges:
        if (card := cards.get(checkout.card_id)) and card.user_id == checkout.user_id:
            checkout.card_ref = card.provider_ref
        else:
            rules.card_failed(batch, checkout, DeclineReason.CARD_REMOVED)


def _card_to_charge(batch: Batch, request: CheckoutRecord) -> UUID | None:
    placed_at = (UUID(request["orderSn"]).int >> 80) / 1000  # An order's number starts with its time.
    is_recent = placed_at > (batch.now - OLDEST_ORDER_TO_CHARGE).timestamp()
    return UUID(card_id) if (card_id := request.get("cardId")) and is_recent else None


def _new_checkout(batch: Batch, request: CheckoutRecord) -> Checkout:
    line_items, shipping = _line_items(request)
    pay_within = request.get("payWithinSeconds")
    listed = request.get("lineItems")
    goods_id = (listed[0] if listed else request).get("goodsId") or 0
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
        goods_id=goods_id % (limits.MAX_ID + 1),
        card_id=_card_to_charge(batch, request),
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
    if shipping <= amount == shipping + sum(item["quantity"] * item["price"] for item in items):
        return items, shipping
    return [{"name": name, "quantity": 1, "price": amount}], Decimal(0)
