"""Taking an order: `intake` decides a batch of `requests` against the items' `offers`, and `placing` writes it."""
