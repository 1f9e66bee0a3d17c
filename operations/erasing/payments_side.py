"""Erasing a buyer in the payments database."""

from collections import Counter
from collections.abc import Collection

from common.databases import PAYMENTS, transactional
from operations.erasing.buyer import Buyer, CannotErase, Counts, UsedMeanwhile
from operations.erasing.pseudonyms import is_pseudonym
from payments import ledger
from payments.batch import Batch
from payments.cards import saved
from payments.models import Card, Checkout, DeadLetter, Pay, User


def earlier_pseudonym(order_sns: Collection[str]) -> str | None:
    """The one that a run gave these orders' ledger rows, if it ended between the two commits."""
    histories = ledger.rows_by_order(order_sns).values()
    return next((row.user_id for history in histories for row in history if is_pseudonym(row.user_id)), None)


def details(user_id: str) -> list[str | None]:
    top_ups = Pay.objects.filter(user_id=user_id, xid=None).values_list("idempotency_key", "note")
    names = User.objects.filter(id=user_id).values_list("name", flat=True)
    return [*names, *(text for texts in top_ups for text in texts if text)]


@transactional(PAYMENTS)
def erase(buyer: Buyer) -> Counts:
    """All but the account, which is then empty."""
    Batch()  # Card work copies the id from a checkout to the ledger. Its lock comes before an account's.
    if balance := ledger.lock_balances([buyer.id]).get(buyer.id):
        raise CannotErase(f"they have a balance of {balance}. Pay it out, and record that as a negative top-up.")
    entries = Pay.objects.filter(user_id=buyer.id)
    order_sns = {*buyer.order_sns, *(str(xid) for xid in entries.values_list("xid", flat=True) if xid)}
    if order_sns and User.objects.filter(id=buyer.id).exists():
        User.objects.get_or_create(id=buyer.pseudonym)  # A paid order can still be refunded.
    saved.remove(buyer.id)  # The payments worker then has the provider forget them.
    cards = Card.objects.filter(user_id=buyer.id)
    checkouts = Checkout.objects.filter(order_sn__in=order_sns, user_id=buyer.id)
    return Counter(
        {
            "ledger entries": entries.update(user_id=buyer.pseudonym, idempotency_key=None, note=None),
            "checkouts": checkouts.update(user_id=buyer.pseudonym, ship_to=None, card_ref=None),
            "cards": cards.update(user_id=buyer.pseudonym, brand=None, last4=None, expires=None),
            "dead letters": buyer.out_of_dead_letters(DeadLetter.objects.all()),
        }
    )


@transactional(PAYMENTS)
def delete_account(user_id: str) -> int:
    ledger.lock_balances([user_id])
    if Pay.objects.filter(user_id=user_id).exists() or Card.objects.filter(user_id=user_id).exists():
        raise UsedMeanwhile
    return User.objects.filter(id=user_id).delete()[0]
