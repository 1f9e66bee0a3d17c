"""The local message table: rows written with a transaction, sent after it, and resent until they are answered."""
