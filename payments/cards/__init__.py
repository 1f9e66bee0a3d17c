"""Payment on a provider's page.

The tasks store what orders wants (`requests`). The `runner` makes the `calls` that are then due, and sends the
`results`. `states` is a checkout's state table, `rules` says how each request and each answer changes a checkout,
and a `batch` stores the changes.
"""
