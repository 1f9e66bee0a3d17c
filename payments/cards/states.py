"""A checkout's state machine. EDGES is all of it: no other code changes a checkout's state.

| State    | Who moves it on                                                        |
| NEW      | The runner, by opening a page. Or orders, by asking for an end first.  |
| OPEN     | The provider, by saying that the page was paid or can no longer be.    |
| the rest | Nobody. Their money can still move: see `refunds`.                     |

For a saved card, a prepared charge stands in for the page, and the runner for the buyer. The runner asks for the money
only once the charge's ref is stored, so after any lost answer the provider can say what became of it.
"""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from payments import money
from payments.models import Checkout, CheckoutState, Ending, ProviderCall, TranType

NEW, OPEN, PAID, DECLINED, VOIDED = CheckoutState


class Trigger(Enum):
    END_ASKED = auto()  # Orders has sent an expire or reverse request.
    PAGE_OPENED = auto()
    WENT_UNPAID = auto()  # The page can no longer be paid.
    MONEY_ARRIVED = auto()


class Edge(NamedTuple):
    sources: tuple[CheckoutState, ...]
    trigger: Trigger
    guard: Callable[[Checkout], bool]  # Of a trigger's edges, the first that fits is taken.
    to: CheckoutState | None  # None keeps the state.
    ledger_row: TranType | None


def _always(checkout: Checkout) -> bool:
    return True


def _end_was_asked(checkout: Checkout) -> bool:
    return checkout.ending != Ending.NONE


T = Trigger
# fmt: off
EDGES = [
    #    from                trigger          guard           to        ledger row
    Edge((NEW,),             T.PAGE_OPENED,   _always,        OPEN,     None),
    # Nobody has its URL or will charge it, so the provider need not be waited for.
    Edge((NEW,),             T.END_ASKED,     _always,        VOIDED,   TranType.VOID),
    Edge((NEW, OPEN),        T.WENT_UNPAID,   _end_was_asked, VOIDED,   TranType.VOID),
    Edge((NEW, OPEN),        T.WENT_UNPAID,   _always,        DECLINED, TranType.CHARGE),
    Edge((OPEN,),            T.MONEY_ARRIVED, _always,        PAID,     TranType.CHARGE),
    Edge((DECLINED, VOIDED), T.MONEY_ARRIVED, _always,        None,     TranType.LATE_PAYMENT),
]
# fmt: on


def move(checkout: Checkout, trigger: Trigger) -> TranType | None:
    """Returns the kind of ledger row that the edge calls for. A trigger that fits no edge changes nothing."""
    for edge in EDGES:
        if edge.trigger is trigger and checkout.state in edge.sources and edge.guard(checkout):
            if edge.to is not None:
                checkout.state = edge.to
            return edge.ledger_row
    return None


def next_call(checkout: Checkout) -> ProviderCall | None:
    if checkout.state == NEW:
        return ProviderCall.PREPARE if checkout.card_id else ProviderCall.OPEN
    if checkout.state == OPEN and checkout.card_id:
        return ProviderCall.CLOSE if checkout.reason or _end_was_asked(checkout) else ProviderCall.CHARGE
    if checkout.url and _end_was_asked(checkout):
        return ProviderCall.CLOSE
    if money.of(checkout).unsent:
        return ProviderCall.REFUND  # It starts with a look-up, so one that keeps failing holds up no news.
    return ProviderCall.LOOK_UP if checkout.look_at else None
