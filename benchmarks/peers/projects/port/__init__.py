"""The straight port: Django and Celery used the usual way, one order at a time."""
