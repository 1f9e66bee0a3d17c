"""Stripe, on its own SDK. docs/stripe.md says what an operator needs of it."""
