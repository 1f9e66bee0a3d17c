"""The payments service: accounts and the ledger."""
