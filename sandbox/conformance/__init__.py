"""Checks a payment service against its duties, by playing the orders side on a test broker."""
