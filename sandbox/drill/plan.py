"""Who comes to a drill's sale, and what each buyer means to do. The seed decides all of it."""

import random
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple

from common.values import CENT
from sandbox.load.saved_cards import DECLINING, number_like
from sandbox.stripe_stand_in.cards import PAYS

MOST_UNITS = 3  # Of one item in one order.
SHARE_OF_CARTS = 0.2
SHARE_WITH_A_SAVED_CARD = 0.3
SHARE_OF_CARDS_THAT_DECLINE = 0.2
SHARE_OF_MEMBERS = 0.1
MEMBERS_PAY = Decimal("0.9")  # Of each item's price.
ORDERS_PER_CONTENDER = 20
SHARED_ACCOUNTS = 10
OTHER_SIZE = 5  # The item that buyers swap for. Nobody orders it.


class Habit(Enum):
    PAYS = auto()
    REPEATS = auto()  # Sends the same request twice.
    SHARES = auto()  # Draws on an account with others, until it is empty.
    CANCELS = auto()  # At once, racing the charge.
    HAS_NO_ACCOUNT = auto()
    LACKS_A_CENT = auto()
    GIVES_UP = auto()  # Is declined, and cancels.
    TOPS_UP = auto()  # Is declined, finds the cent, and never asks to pay again.
    PAYS_AGAIN = auto()
    # After paying.
    IS_REFUNDED = auto()  # And the units stay sold.
    RETURNS_ALL = auto()
    GETS_TWO_REFUNDS = auto()  # Of a cent each. The shop sends the second request twice.
    IS_PAID_BACK_OUTSIDE = auto()
    RETURNS_A_UNIT = auto()
    RETURNS_A_UNIT_THEN_ALL = auto()
    SWAPS = auto()
    # At a checkout.
    WALKS_AWAY = auto()
    PAYS_AT_THE_DEADLINE = auto()
    PAYS_TOO_LATE = auto()  # After the void, which no provider should allow.
    PAYS_AND_CANCELS = auto()
    REFUNDED_AT_THE_PROVIDER = auto()
    PARTLY_REFUNDED_AT_THE_PROVIDER = auto()
    DISPUTES_IN_VAIN = auto()
    CHARGES_BACK = auto()


# Of every hundred buyers.
_EITHER_WAY = {
    Habit.REPEATS: 3,
    Habit.CANCELS: 3,
    Habit.IS_REFUNDED: 1,
    Habit.RETURNS_ALL: 1,
    Habit.GETS_TWO_REFUNDS: 2,
    Habit.IS_PAID_BACK_OUTSIDE: 1,
    Habit.RETURNS_A_UNIT: 1,
    Habit.RETURNS_A_UNIT_THEN_ALL: 1,
    Habit.SWAPS: 1,
}
HABITS = _EITHER_WAY | {
    Habit.PAYS: 71,
    Habit.SHARES: 5,
    Habit.HAS_NO_ACCOUNT: 2,
    Habit.LACKS_A_CENT: 4,
    Habit.GIVES_UP: 1,
    Habit.TOPS_UP: 1,
    Habit.PAYS_AGAIN: 2,
}
CARD_HABITS = _EITHER_WAY | {
    Habit.PAYS: 69,
    Habit.WALKS_AWAY: 6,
    Habit.PAYS_AT_THE_DEADLINE: 3,
    Habit.PAYS_TOO_LATE: 1,
    Habit.PAYS_AND_CANCELS: 3,
    Habit.REFUNDED_AT_THE_PROVIDER: 1,
    Habit.PARTLY_REFUNDED_AT_THE_PROVIDER: 1,
    Habit.DISPUTES_IN_VAIN: 1,
    Habit.CHARGES_BACK: 1,
}
KEEP_THE_GOODS = {Habit.IS_REFUNDED, Habit.REFUNDED_AT_THE_PROVIDER}  # Although they are refunded.
NEED_A_PAGE = {Habit.WALKS_AWAY, Habit.PAYS_AT_THE_DEADLINE, Habit.PAYS_TOO_LATE}  # So their saved cards decline.
SHORT_OF_A_CENT = {Habit.LACKS_A_CENT, Habit.GIVES_UP, Habit.TOPS_UP, Habit.PAYS_AGAIN}


class Item(NamedTuple):
    id: int
    price: Decimal
    units: int
    shipping: Decimal | None = None
    scarce: bool = False
    has_started: bool = True


class Buyer(NamedTuple):
    key: str
    user_id: str
    wants: dict[Item, int]  # Units, in the order in which the request lists them.
    habit: Habit
    is_member: bool = False  # The shop gives them a discount, and lets them order early.
    card: str | None = None  # The number of the card that they save first.

    def price_of(self, item: Item) -> Decimal:
        return (item.price * MEMBERS_PAY).quantize(CENT) if self.is_member else item.price

    @property
    def amount(self) -> Decimal:
        shipping = max(item.shipping or Decimal(0) for item in self.wants)
        return shipping + sum(self.price_of(item) * units for item, units in self.wants.items())


@dataclass(frozen=True)
class Plan:
    items: list[Item]
    buyers: list[Buyer]
    probes: list[Buyer]  # One orders after each fault, to learn when the pipeline works again.
    balances: dict[str, Decimal]
    cards: bool = False


def draw_plan(seed: int, orders: int, probes: int, cards: bool = False) -> Plan:
    """`orders` buyers find stock. A twentieth as many again contend for an item that runs out."""
    chance = random.Random(seed)
    contenders = orders // ORDERS_PER_CONTENDER
    plenty = MOST_UNITS * (orders + contenders) + probes
    hot = Item(1, Decimal("89.99"), plenty, shipping=Decimal("4.90"))
    cheap = Item(2, Decimal("0.57" if cards else "0.07"), plenty)
    scarce = Item(3, Decimal("1234.56"), contenders, shipping=Decimal("25.00"), scarce=True)
    extra = Item(4, Decimal("12.50"), plenty, shipping=Decimal("0.00"))
    presale = Item(6, Decimal("140.00"), plenty, shipping=Decimal("6.00"), has_started=False)
    firsts = chance.choices([hot, cheap], [4, 1], k=orders) + [scarce] * contenders
    chance.shuffle(firsts)
    shares = CARD_HABITS if cards else HABITS
    habits = chance.choices(list(shares), list(shares.values()), k=len(firsts))

    buyers = []
    for number, (first, habit) in enumerate(zip(firsts, habits, strict=True)):
        user_id = f"shared-{chance.randrange(SHARED_ACCOUNTS)}" if habit is Habit.SHARES else f"buyer-{number}"
        items = [first]
        if chance.random() < SHARE_OF_CARTS:
            items += chance.sample([item for item in (hot, cheap, extra) if item != first], chance.randint(1, 2))
            chance.shuffle(items)
        if is_member := chance.random() < SHARE_OF_MEMBERS:
            items = [presale if item == hot else item for item in items]
        wants = {item: chance.randint(1, MOST_UNITS) for item in items}
        buyers.append(Buyer(f"order-{number}", user_id, wants, habit, is_member))
    if cards:
        buyers = [buyer._replace(card=_card(number, buyer.habit, chance)) for number, buyer in enumerate(buyers)]
    probing = [Buyer(f"probe-{number}", f"probe-{number}", {hot: 1}, Habit.PAYS) for number in range(probes)]
    items = [hot, cheap, scarce, extra, presale, Item(OTHER_SIZE, Decimal("95.00"), plenty, shipping=Decimal("4.90"))]
    return Plan(items, buyers, probing, {} if cards else _balances(buyers + probing, chance), cards)


def _card(holder: int, habit: Habit, chance: random.Random) -> str | None:
    if chance.random() >= SHARE_WITH_A_SAVED_CARD:
        return None
    declines = habit in NEED_A_PAGE or chance.random() < SHARE_OF_CARDS_THAT_DECLINE
    return number_like(chance.choice(DECLINING) if declines else PAYS, holder)


def _balances(buyers: list[Buyer], chance: random.Random) -> dict[str, Decimal]:
    balances: dict[str, Decimal] = {}
    for buyer in buyers:
        if buyer.habit is Habit.SHARES:
            balances[buyer.user_id] = balances.get(buyer.user_id, Decimal(0)) + (buyer.amount / 2).quantize(CENT)
        elif buyer.habit in SHORT_OF_A_CENT:
            balances[buyer.user_id] = buyer.amount - CENT
        elif buyer.habit is not Habit.HAS_NO_ACCOUNT:
            # An empty account would hide a second charge, so most have enough for several.
            balances[buyer.user_id] = buyer.amount * chance.choice([1, 3, 3, 3])
    return balances
