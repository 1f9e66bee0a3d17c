"""Who comes to a drill's sale, and what each buyer means to do. The seed decides all of it."""

import random
from dataclasses import dataclass
from decimal import Decimal
from enum import Enum, auto
from typing import NamedTuple

CENT = Decimal("0.01")
MOST_UNITS = 3  # In one order.
ORDERS_PER_CONTENDER = 20
SHARED_ACCOUNTS = 10


class Habit(Enum):
    PAYS = auto()
    REPEATS = auto()  # Sends the same request twice.
    SHARES = auto()  # Draws on an account with others, until it is empty.
    CANCELS = auto()  # At once, racing the charge.
    RETURNS = auto()  # Is refunded, and the units stay sold.
    RETURNS_TO_STOCK = auto()
    HAS_NO_ACCOUNT = auto()
    LACKS_A_CENT = auto()
    GIVES_UP = auto()  # Is declined, and cancels.
    TOPS_UP = auto()  # Is declined, finds the cent, and never asks to pay again.
    PAYS_AGAIN = auto()
    # At a checkout.
    WALKS_AWAY = auto()
    PAYS_AT_THE_DEADLINE = auto()
    PAYS_TOO_LATE = auto()  # After the void, which no provider should allow.
    PAYS_AND_CANCELS = auto()
    REFUNDED_AT_THE_PROVIDER = auto()


# Of every hundred buyers.
HABITS = {
    Habit.PAYS: 77,
    Habit.REPEATS: 3,
    Habit.SHARES: 5,
    Habit.CANCELS: 3,
    Habit.RETURNS: 1,
    Habit.RETURNS_TO_STOCK: 1,
    Habit.HAS_NO_ACCOUNT: 2,
    Habit.LACKS_A_CENT: 4,
    Habit.GIVES_UP: 1,
    Habit.TOPS_UP: 1,
    Habit.PAYS_AGAIN: 2,
}
CARD_HABITS = {
    Habit.PAYS: 78,
    Habit.REPEATS: 3,
    Habit.CANCELS: 3,
    Habit.RETURNS: 1,
    Habit.RETURNS_TO_STOCK: 1,
    Habit.WALKS_AWAY: 6,
    Habit.PAYS_AT_THE_DEADLINE: 3,
    Habit.PAYS_TOO_LATE: 1,
    Habit.PAYS_AND_CANCELS: 3,
    Habit.REFUNDED_AT_THE_PROVIDER: 1,
}
KEEP_THE_GOODS = {Habit.RETURNS, Habit.REFUNDED_AT_THE_PROVIDER}  # Although they are refunded.
SHORT_OF_A_CENT = {Habit.LACKS_A_CENT, Habit.GIVES_UP, Habit.TOPS_UP, Habit.PAYS_AGAIN}


class Item(NamedTuple):
    id: int
    price: Decimal
    units: int
    scarce: bool = False


class Buyer(NamedTuple):
    key: str
    user_id: str
    item: Item
    quantity: int
    habit: Habit

    @property
    def amount(self) -> Decimal:
        return self.item.price * self.quantity


@dataclass(frozen=True)
class Plan:
    items: list[Item]
    buyers: list[Buyer]
    scouts: list[Buyer]  # One orders after each fault, to learn when the pipeline works again.
    balances: dict[str, Decimal]
    cards: bool = False


def draw_plan(seed: int, orders: int, scouts: int, cards: bool = False) -> Plan:
    """`orders` buyers find stock. A twentieth as many again contend for an item that runs out."""
    chance = random.Random(seed)
    contenders = orders // ORDERS_PER_CONTENDER
    hot = Item(1, Decimal("89.99"), MOST_UNITS * orders + scouts)
    other = Item(2, Decimal("0.57" if cards else "0.07"), MOST_UNITS * orders)
    scarce = Item(3, Decimal("1234.56"), contenders, scarce=True)
    wanted = chance.choices([hot, other], [4, 1], k=orders) + [scarce] * contenders
    chance.shuffle(wanted)
    shares = CARD_HABITS if cards else HABITS
    habits = chance.choices(list(shares), list(shares.values()), k=len(wanted))

    buyers = []
    for number, (item, habit) in enumerate(zip(wanted, habits, strict=True)):
        user_id = f"shared-{chance.randrange(SHARED_ACCOUNTS)}" if habit is Habit.SHARES else f"buyer-{number}"
        buyers.append(Buyer(f"order-{number}", user_id, item, chance.randint(1, MOST_UNITS), habit))
    scouting = [Buyer(f"scout-{number}", f"scout-{number}", hot, 1, Habit.PAYS) for number in range(scouts)]

    balances: dict[str, Decimal] = {}
    for buyer in buyers + scouting:
        if buyer.habit is Habit.SHARES:
            balances[buyer.user_id] = balances.get(buyer.user_id, Decimal(0)) + (buyer.amount / 2).quantize(CENT)
        elif buyer.habit in SHORT_OF_A_CENT:
            balances[buyer.user_id] = buyer.amount - CENT
        elif buyer.habit is not Habit.HAS_NO_ACCOUNT:
            # An empty account would hide a second charge, so most have enough for several.
            balances[buyer.user_id] = buyer.amount * chance.choice([1, 3, 3, 3])
    return Plan([hot, other, scarce], buyers, scouting, {} if cards else balances, cards)
