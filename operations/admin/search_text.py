"""What was typed in a search box, as each kind of exact key. A kind that it cannot be gives an empty list."""

import re
from dataclasses import dataclass

from common.values import UUID_PATTERN


@dataclass(frozen=True)
class SearchText:
    typed: str
    in_addresses: bool = False  # Whether the operator may see addresses, and so search them.

    @property
    def texts(self) -> list[str]:
        """Pasted text often brings spaces along, but a user id may also have its own."""
        return sorted({self.typed, self.typed.strip()})

    @property
    def order_sns(self) -> list[str]:
        """An order number, alone or at the head of a message id."""
        head = self.typed.strip().partition(":")[0].lower()
        return [head] if re.fullmatch(UUID_PATTERN, head) else []

    @property
    def short_order_sn(self) -> str | None:
        """The last 8 characters of an order number or entry id. The storefront shows them as "Order d8962dc6"."""
        found = re.fullmatch(r"(?:order|entry)?\s*#?([0-9a-f]{8})", self.typed.strip().lower())
        return found[1] if found else None

    @property
    def numbers(self) -> list[int]:
        return [int(self.typed)] if re.fullmatch(r"[0-9]{1,18}", self.typed.strip()) else []
