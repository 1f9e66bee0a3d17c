"""Raffles and waiting lists. Both are one line of entries, which is served through ordinary intake."""
