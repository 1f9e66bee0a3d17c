"""Storing what orders asks of the provider. Each function returns the results that need no call."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from uuid import UUID

from django.conf import settings

from common import limits
from common.databases import PAYMENTS, transactional
from common.protocol.records import CheckoutRecord, ReceiptRecord, ResultRecord, ReverseRecord
from payments import charging, ledger, reversing
from payments.cards import rules
from payments.cards.books import Books
from payments.models import REVERSAL_ATTEMPT, Checkout, CheckoutState, DeclineReason, Ending
from payments.providers import takes_cards

LOCK_TIMEOUT_MS = 5000  # Behind another worker's whole batch.


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def pay(requests: Sequence[CheckoutRecord]) -> list[ResultRecord]:
    books = Books()
    order_sns = {request["orderSn"] for request in requests}
    checkouts, histories = _by_order(books.load(order_sn__in=order_sns)), ledger.entries_by_order(order_sns)
    decided: list[CheckoutRecord] = []
    for request in requests:
        order_sn = request["orderSn"]
        history = histories[order_sn]
        is_reversed = any(entry.attempt == REVERSAL_ATTEMPT for entry in history)
        if is_reversed or charging.stored_outcome(history, request.get("attempt") or 1):
            decided.append(request)
        elif live := _live(checkouts[order_sn]):
            live.reply_at = books.now
        else:
            checkouts[order_sn] += books.track([_new_checkout(books, request)])
    books.save()
    # The ledger alone answers these, with their stored outcome or as reversed. No balance is charged.
    return charging.charge(decided) if decided else []


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def reverse(requests: Sequence[ReverseRecord], *, orphaned: bool = False) -> list[ResultRecord]:
    """For balances and cards alike: money goes back the way it came, whichever way is now in use."""
    order_sns = {request["orderSn"] for request in requests}
    if not takes_cards() and not Checkout.objects.filter(order_sn__in=order_sns).exists():
        return reversing.reverse(requests)
    books = Books()
    checkouts = _by_order(books.load(order_sn__in=order_sns))
    others: list[ReverseRecord] = []
    for request in requests:
        for checkout in checkouts[request["orderSn"]]:
            checkout.orphaned |= orphaned
            rules.retry_refund(checkout, checkout.retry + 1 if orphaned else request.get("retry") or 0)
        if live := _live(checkouts[request["orderSn"]]):
            rules.end(books, live, Ending.EXPIRE if request.get("expire") else Ending.REVERSE)
            live.reply_at = books.now
        else:
            others.append(request)
    books.save()
    return reversing.reverse(others) if others else []


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def give_up(checkout_id: int) -> None:
    """Take an operator's word that nobody has paid this session, and nobody can."""
    books = Books()
    for checkout in books.load(pk=checkout_id, state=CheckoutState.OPEN):
        rules.went_unpaid(books, checkout, DeclineReason.CHECKOUT_EXPIRED)
        checkout.look_at = None
    books.save()


@transactional(PAYMENTS, LOCK_TIMEOUT_MS)
def note_receipts(receipts: Sequence[ReceiptRecord]) -> None:
    books = Books()
    checkouts = _by_order(books.load(order_sn__in={receipt["orderSn"] for receipt in receipts}))
    for receipt in receipts:
        if live := _live(checkouts[receipt["orderSn"]]):
            live.received = max(live.received, min(receipt["received"], live.revision))
            if live.received == live.revision and live.reply_at and live.reply_at > books.now:
                live.reply_at = None
    books.save()


def _by_order(checkouts: Iterable[Checkout]) -> dict[str, list[Checkout]]:
    by_order: dict[str, list[Checkout]] = defaultdict(list)
    for checkout in checkouts:
        by_order[str(checkout.order_sn)].append(checkout)
    return by_order


def _live(checkouts: Iterable[Checkout]) -> Checkout | None:
    return next((checkout for checkout in checkouts if checkout.state != CheckoutState.DECLINED), None)


def _new_checkout(books: Books, request: CheckoutRecord) -> Checkout:
    quantity = request.get("quantity") or 1
    return Checkout(
        order_sn=UUID(request["orderSn"]),
        attempt=request.get("attempt") or 1,
        user_id=request["userId"],
        amount=request["amount"],
        currency=request.get("currency") or settings.CURRENCY or "",
        name=request.get("name") or f"Order {request['orderSn']}",
        quantity=quantity if 1 <= quantity <= limits.MAX_QUANTITY else 1,
        traceparent=request.get("traceparent"),
        created_at=books.now,
    )
