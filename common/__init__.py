"""What both services stand on: databases, messaging, the protocol between them, and the web front."""

import common.moved  # noqa: F401  Forwards the import paths of earlier releases.
