"""Removing all that identifies a buyer from both databases. docs/erasure.md says what stays."""
