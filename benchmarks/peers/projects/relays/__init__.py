"""One Django project that hosts both outbox libraries."""
