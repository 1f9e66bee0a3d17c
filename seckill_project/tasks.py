"""Periodic tasks that look at both services."""
