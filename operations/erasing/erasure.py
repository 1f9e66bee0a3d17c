"""One erasure over two databases, which cannot share a commit.

Payments commits first, while the orders transaction is still open, so a refusal on either side changes nothing. After
a crash between the commits the orders still have the id, and they lead the next run to the same pseudonym. The
account goes last, because that run needs its name too.
"""

from common.databases import ORDERS, transactional
from operations.erasing import orders_side, payments_side
from operations.erasing.buyer import Buyer, CannotErase, Counts, UsedMeanwhile
from operations.erasing.pseudonyms import is_pseudonym, new_pseudonym
from orders.models import Entry, Order


def erase_user(user_id: str, *, orders_only: bool = False) -> Counts:
    """Returns how many rows of each kind changed."""
    if is_pseudonym(user_id):
        raise CannotErase("that id is the pseudonym of a buyer who was erased.")
    counts = _erase(user_id, orders_only)
    # Intake locks items and not buyers, so nothing kept them from ordering.
    if Order.objects.filter(user_id=user_id).exists() or Entry.objects.filter(user_id=user_id).exists():
        raise UsedMeanwhile
    if not orders_only:
        counts["accounts"] = payments_side.delete_account(user_id)
    return +counts


@transactional(ORDERS)
def _erase(user_id: str, orders_only: bool) -> Counts:
    orders, entries = orders_side.lock_finished(user_id)
    order_sns = {str(order.pk) for order in orders}
    details = orders_side.details(user_id, orders, entries)
    if orders_only:
        return orders_side.erase(Buyer(user_id, new_pseudonym(), order_sns, details), orders, entries)
    pseudonym = payments_side.earlier_pseudonym(order_sns) or new_pseudonym()
    buyer = Buyer(user_id, pseudonym, order_sns, [*details, *payments_side.details(user_id)])
    return orders_side.erase(buyer, orders, entries) + payments_side.erase(buyer)
