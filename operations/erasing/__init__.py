"""Replacing a buyer's id, name and references in both databases. docs/erasure.md says what stays."""
