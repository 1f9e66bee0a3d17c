"""What an operator can do about lost messages and lost orders."""
