"""Wiring: settings, URLs, the ASGI and Celery applications, and the command line."""

import common.moved  # noqa: F401  Forwards the import paths of earlier releases.
