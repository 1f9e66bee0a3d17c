"""The payments service: accounts and the ledger."""

import common.moved  # noqa: F401  Forwards the import paths of earlier releases.
