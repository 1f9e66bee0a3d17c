"""Reliable messaging that knows no order: outbox, inbox, publisher and the Celery adapter."""
