"""The orders service: items, stock and orders."""

import common.moved  # noqa: F401  Forwards the import paths of earlier releases.
