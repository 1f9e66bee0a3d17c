"""A buyer who saves a card before ordering or entering, whatever fails meanwhile."""

from collections.abc import Awaitable, Callable
from typing import Any

from sandbox.load.shop import Complaint
from sandbox.stripe_stand_in import StandIn, cards
from sandbox.stripe_stand_in.store import ApiError

WHY_DECLINED = {cards.DECLINED_LATER[-4:]: "card_declined", cards.NEEDS_ITS_HOLDER[-4:]: "authentication_required"}
DECLINING = (cards.DECLINED_LATER, cards.NEEDS_ITS_HOLDER)
HOLD_SECONDS = 5

Ask = Callable[[str, str], Awaitable[Any]]  # Takes a method and a path, and gives the answer's document.


def number_like(test_number: str, holder: int) -> str:
    """It behaves as the test number does, and has a fingerprint of its own."""
    return f"4{holder:011}{test_number[-4:]}"


async def save(ask: Ask, stand_in: StandIn, user_id: str, number: str) -> str | None:
    """The card's token, or None if a fault has used up the time for its page."""
    card = await ask("POST", f"/api/users/{user_id}/cards")
    path = f"/api/users/{user_id}/cards/{card.get('cardId')}?wait={HOLD_SECONDS}"
    while card.get("status") == "pending":
        card = await ask("GET", path)
    try:
        stand_in.account.save_card((card.get("setupUrl") or "").rpartition("/")[2], number)
    except ApiError:
        return None
    while card.get("status") in ("pending", "awaiting_buyer"):
        card = await ask("GET", f"{path}&until=final")
    if not card.get("cardToken"):
        raise Complaint(f"saved a card at the provider, which is now {card.get('status')}")
    return str(card["cardToken"])
