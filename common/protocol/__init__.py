"""What this product sends over the broker: its records and its routes."""
