"""Loading items and accounts from CSV and xlsx files: every row is checked first, then all are written at once."""
