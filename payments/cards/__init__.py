"""Payment on a provider's page, or with a saved card.

The tasks store what orders wants (`requests`). The `runner` makes the `calls` that are then due, and sends the
results. `states` is a checkout's state table. `rules` and `refunds` say how each of the provider's answers changes it.
`saved` does all that for a saved card.
"""
