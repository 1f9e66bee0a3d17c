"""The orders service: items, stock and orders."""
