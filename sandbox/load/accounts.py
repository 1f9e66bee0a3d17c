"""Opens buyers' accounts in bulk on a stack's own database, far faster than a top-up each."""

import itertools
import json
import sys
from collections.abc import Iterable
from decimal import Decimal
from pathlib import Path

import django

from sandbox.running.stack import Stack

ACCOUNTS_PER_TRANSACTION = 10_000


def open_accounts(stack: Stack, balances: Iterable[tuple[str, Decimal]]) -> None:
    """Runs in a child process, since this one's Django may be set to other databases, or none."""
    listing = stack.log_dir / "accounts.jsonl"
    with listing.open("w") as file:
        file.writelines(json.dumps([user_id, str(balance)]) + "\n" for user_id, balance in balances)
    try:
        stack.program("accounts", [sys.executable, "-m", __name__, str(listing)]).run()
    finally:
        listing.unlink()


def _open_listed(listing: Path) -> None:
    django.setup()
    from payments import accounts

    with listing.open() as file:
        rows = map(json.loads, file)
        listed = (accounts.NewAccount(user_id, user_id, Decimal(balance)) for user_id, balance in rows)
        while batch := list(itertools.islice(listed, ACCOUNTS_PER_TRANSACTION)):
            accounts.open_accounts(batch)


if __name__ == "__main__":
    _open_listed(Path(sys.argv[1]))
