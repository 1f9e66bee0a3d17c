"""Making refunds at the provider, and taking over what it says of refunds and disputes. Each may come twice, or late.

After a 500 the provider may still carry a call out, so an empty look-up proves nothing. A call for a stated amount
therefore never gets a new key: its row is *in doubt*, is looked for, and fails only after a long wait. A new key is
safe for "all that is left".
"""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import timedelta
from decimal import Decimal
from itertools import takewhile
from typing import Any

from django.conf import settings

from common.protocol.records import DisputeStatus, RefundSource, RefundStatus
from common.protocol.refunds import MADE_LATE, NO_MONEY
from payments import money, refunding
from payments.batch import LONG_QUEUE_OF_REFUNDS, Batch
from payments.models import Checkout, Refund, TranType
from payments.money import Takings
from payments.providers import base
from payments.providers.base import CHARGE_DISPUTED, Dispute, Payment, Provider, Refused

IN_DOUBT = "in_doubt"
LONGEST_RUN = 25
SHORTEST_PAUSE_IN_DOUBT = timedelta(seconds=2)
FURTHER_MOVEMENT = " up to "  # In the ledger's ref, if a dispute moves money the same way a second time.


def next_run(checkout: Checkout) -> list[Refund]:
    """The refunds of one call: the first that is unsent. A long queue gives several, since storing reads them all."""
    unsent = money.of(checkout).unsent
    if len(unsent) <= LONG_QUEUE_OF_REFUNDS or unsent[0].number is None:
        return unsent[:1]
    return list(takewhile(lambda refund: refund.number, unsent[:LONGEST_RUN]))


def send(provider: Provider, checkout: Checkout) -> Sequence[base.Refund]:
    first, *others = next_run(checkout)
    made = _send(provider, checkout, first)
    # The next call begins with one that fails here, and gets the same answer for its key.
    with suppress(base.ProviderError):
        for refund in others:
            time.sleep(1 / settings.PROVIDER_CALLS_PER_SECOND)
            made += _send(provider, checkout, refund)
    return made


def _send(provider: Provider, checkout: Checkout, refund: Refund) -> list[base.Refund]:
    payment_ref = checkout.payment_ref or ""
    key = f"{_request_id(refund)}-part-{refund.key_number}"
    if not _states_its_amount(money.of(checkout), refund):
        return list(provider.refund(payment_ref, refund.amount, key))
    made = provider.refund_part(payment_ref, refund.amount, checkout.currency, _request_id(refund), key)
    return [replace(made, request_id=_request_id(refund))]


def answered(batch: Batch, checkout: Checkout, before: Checkout, answer: Sequence[base.Refund] | Exception) -> bool:
    """Store the answer to `send`. Returns whether the same refund is to be sent again."""
    takings, sent = money.of(checkout), money.of(before).unsent[0]
    refund = next(each for each in takings.refunds if each.pk == sent.pk)
    if not isinstance(answer, Exception):
        _note_refunds(batch, takings, answer, sent=refund)
        checkout.look_at = checkout.look_at or (batch.now if refund.amount != sent.amount else None)
    again = False
    if refund.is_unmade:
        is_blocked = isinstance(answer, Refused) and str(answer) == CHARGE_DISPUTED and refund.number is None
        is_blocked = is_blocked and takings.dispute != DisputeStatus.LOST  # Or else no verdict is left to wait for.
        if isinstance(answer, base.KeySpent) and _states_its_amount(money.of(before), sent):
            batch.change(refund, amount=sent.amount, reason=IN_DOUBT, in_doubt_since=refund.in_doubt_since or batch.now)
        elif is_blocked or isinstance(answer, base.KeySpent):
            batch.change(refund, key_number=max(refund.key_number, sent.key_number + 1))
            again = True
        elif isinstance(answer, Exception):
            refunding.fail(batch, refund, base.describe(answer))
        else:  # It names only refunds that we knew, as when the provider repeats its answer to a key.
            refunding.fail(batch, refund, next((each.reason for each in answer if each.reason), None))
    refunding.review(batch, takings)
    return again


def observed(batch: Batch, checkout: Checkout, before: Checkout, payment: Payment) -> None:
    takings = money.of(checkout)
    if checkout.disputes == before.disputes:
        for dispute in payment.disputes:
            _note_dispute(batch, checkout, dispute)
    else:  # Another answer was stored during this call. A dispute can go either way, so neither is known to be newer.
        checkout.look_at = batch.now
    _note_refunds(batch, takings, payment.refunds)
    for refund in takings.refunds:
        if refund.is_unmade and refund.in_doubt_since and batch.now >= refund.in_doubt_since + _doubt():
            refunding.fail(batch, refund, IN_DOUBT)
    refunding.review(batch, takings)


def keep_looking(batch: Batch, checkout: Checkout) -> None:
    """For each refund in doubt: ever less often, and once more when its time is up."""
    for refund in money.of(checkout).refunds:
        if refund.is_unmade and (since := refund.in_doubt_since):
            at = min(batch.now + max(SHORTEST_PAUSE_IN_DOUBT, (batch.now - since) / 2), since + _doubt())
            checkout.look_at = min(checkout.look_at or at, at)


def has_news(checkout: Checkout, payment: Payment) -> bool:
    """Whether it shows a refund or a dispute that is further along than the checkout knows."""
    known = {refund.provider_ref: refund for refund in money.of(checkout).refunds}
    return any(each.ref not in known or known[each.ref].may_become(each.state) for each in payment.refunds) or any(
        _standing(checkout, dispute) != checkout.disputes.get(dispute.ref) for dispute in payment.disputes
    )


def _doubt() -> timedelta:
    return timedelta(seconds=settings.REFUND_DOUBT_SECONDS)


def _request_id(refund: Refund) -> str:
    return f"{refund.order_sn}-{refund.key}"


def _states_its_amount(takings: Takings, refund: Refund) -> bool:
    """After a refund paid outside, the provider has more left than we owe, so it must not be asked for all of that."""
    if refund.number is not None:
        return True
    return any((each.source, each.status) == (RefundSource.OUTSIDE, RefundStatus.SUCCEEDED) for each in takings.refunds)


def _note_refunds(batch: Batch, takings: Takings, theirs: Sequence[base.Refund], sent: Refund | None = None) -> None:
    known = {refund.provider_ref: refund for refund in takings.refunds}
    news = [each for each in theirs if each.ref not in known or known[each.ref].may_become(each.state)]
    # In the order in which they happened, which tells a refund that makes a failed one good from an earlier one.
    for made in sorted(news, key=lambda each: (each.failed_at or each.made_at or batch.now, not each.failed_at)):
        refund = known.get(made.ref) or _row_for(batch, takings, made, sent)
        details: dict[str, Any] = {"provider_ref": made.ref, "refund_number": refund.number}
        if made.state == RefundStatus.FAILED:
            if refund.status == RefundStatus.SUCCEEDED:
                batch.book(takings, TranType.FAILED_REFUND, refund.amount, moved_at=made.failed_at, **details)
            refunding.fail(batch, refund, made.reason)
        elif made.state == RefundStatus.SUCCEEDED:
            batch.change(refund, status=made.state, reason=None)
            batch.book(takings, TranType.REFUND, refund.amount, moved_at=made.made_at, **details)
        else:
            batch.change(refund, reason=made.reason or "processing")


def _row_for(batch: Batch, takings: Takings, made: base.Refund, sent: Refund | None) -> Refund:
    """The row that asked for a refund which the provider shows for the first time, or else a new one."""
    key = (made.request_id or "").partition(f"{takings.order.order_sn}-")[2]
    if key:
        asked = takings.order.refund(key)
    elif sent:
        asked = sent if sent.is_unmade else None
    else:  # A refund of all that is left has no id. If the answer to ours was lost, it is known by its amount.
        rests = (each for each in takings.refunds if each.is_unmade and each.number is None)
        asked = next((each for each in rests if each.amount == made.amount and made.state != RefundStatus.FAILED), None)
    if asked and asked.is_unmade:
        refund = asked
    elif asked:  # We had given it up.
        refund = batch.add_refund(takings, f"{key}{MADE_LATE}{made.ref}", RefundSource.SHOP, made.amount, asked.number)
    else:  # One with our id is one whose request a restore has lost.
        refund = batch.add_refund(
            takings, key or made.ref, RefundSource.SHOP if key else RefundSource.PROVIDER, made.amount
        )
    batch.change(refund, provider_ref=made.ref, amount=made.amount)
    return refund


def _standing(checkout: Checkout, dispute: Dispute) -> dict[str, str]:
    """The totals only rise. A provider that gives no movements lowers them on appeal, so both are raised alike."""
    known, (withdrawn, returned) = checkout.disputes.get(dispute.ref, {}), dispute.money_moved()
    behind = max(NO_MONEY, Decimal(known.get("withdrawn", 0)) - withdrawn, Decimal(known.get("returned", 0)) - returned)
    return {"state": dispute.state, "withdrawn": f"{withdrawn + behind:.2f}", "returned": f"{returned + behind:.2f}"}


def _note_dispute(batch: Batch, checkout: Checkout, dispute: Dispute) -> None:
    known, now = checkout.disputes.get(dispute.ref, {}), _standing(checkout, dispute)
    for way, kind, at in (
        ("withdrawn", TranType.DISPUTE, dispute.withdrawn_at),
        ("returned", TranType.DISPUTE_WON, dispute.returned_at),
    ):
        if (total := Decimal(now[way])) > (booked := Decimal(known.get(way, 0))):
            ref = f"{dispute.ref}{FURTHER_MOVEMENT}{total}" if booked else dispute.ref
            batch.book(money.of(checkout), kind, total - booked, provider_ref=ref, moved_at=at)
    checkout.disputes[dispute.ref] = now
