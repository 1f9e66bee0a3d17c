"""A crowd of buyers over HTTP, bounded in count and time. Shared by `demo`, `drill` and `rehearse`."""
