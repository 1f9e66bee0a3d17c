"""Importing accounts. A new one opens with the file's balance; an existing one stays as it is."""

import itertools
import pickle
import tempfile
from collections.abc import Callable, Sequence
from decimal import Decimal
from typing import IO, Any

from common import limits, values
from common.databases import PAYMENTS, transactional
from operations.importing import cell_readers as read
from operations.importing.faults import BadFile
from operations.importing.file_import import FileImport
from operations.importing.summary import PREVIEW_ROWS, Approval, Summary
from payments import accounts
from payments.accounts import NewAccount
from payments.models import User

BATCH_SIZE = 5000


class UsersImport(FileImport):
    model = User
    required = ("id", "balance")
    unique = ("id",)
    max_rows = limits.MAX_IMPORT_USERS
    readers = {
        "id": read.Identifier(values.UserIdText),
        "name": read.Text(values.Text, if_empty=""),
        "balance": read.Money(values.OpeningBalance),
        "currency": read.Currency(str, if_empty=None),
    }
    not_in_template = ("currency",)

    def run(self, dry_run: bool, approval: Approval | None = None) -> Summary:
        rows = (row for _, row in self.rows())
        first_rows: list[dict[str, Any]] = []
        total = 0
        # Checked rows wait on disk, so that memory stays small and the transaction never idles on a slow file.
        with tempfile.TemporaryFile() as spool:
            while batch := list(itertools.islice(rows, BATCH_SIZE)):
                pickle.dump([NewAccount(row["id"], row.get("name", ""), row["balance"]) for row in batch], spool)
                first_rows = first_rows or batch[:PREVIEW_ROWS]
                total += len(batch)
            step, open_new = ("Comparing", _new_ids) if dry_run else ("Saving", accounts.open_accounts)
            may_top_up = approval is None or approval.staff.has_perm("payments.top_up_user")
            opened, money = _open_all(spool, total, open_new, may_top_up, lambda done: self.progress(step, done))

        outcome = [f"Accounts: {opened} opened with {money:.2f} in all, {total - opened} already there."]
        if opened < total:
            outcome.append("Existing accounts keep their name and balance: top them up to add money.")
        return Summary(dry_run, outcome, self.header, first_rows)


@transactional(PAYMENTS)
def _open_all(
    spool: IO[bytes],
    total: int,
    open_new: Callable[[Sequence[NewAccount]], set[str]],
    may_top_up: bool,
    report: Callable[[float], None],
) -> tuple[int, Decimal]:
    """Locks no existing account, so charges go on meanwhile."""
    spool.seek(0)
    done, opened, money = 0, 0, Decimal(0)
    while done < total:
        batch: list[NewAccount] = pickle.load(spool)
        new = open_new(batch)
        done += len(batch)
        opened += len(new)
        money += sum(account.balance for account in batch if account.id in new)
        if money and not may_top_up:
            raise BadFile('Opening an account with money needs the permission "Can top up user", which you lack.')
        report(done / total)
    return opened, money


def _new_ids(batch: Sequence[NewAccount]) -> set[str]:
    ids = {account.id for account in batch}
    return ids - set(User.objects.filter(id__in=ids).values_list("id", flat=True))
