"""The id that an erased buyer's rows get. It is random, so it says nothing about the id that it replaces."""

import re
import secrets


def new_pseudonym() -> str:
    return f"erased-{secrets.token_hex(16)}"


def is_pseudonym(user_id: str) -> bool:
    """The ledger's trigger has the same pattern."""
    return re.fullmatch("erased-[0-9a-f]{32}", user_id) is not None
