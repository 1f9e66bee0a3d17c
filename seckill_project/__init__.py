"""Wiring: settings, URLs, the ASGI and Celery applications, and the command line."""
