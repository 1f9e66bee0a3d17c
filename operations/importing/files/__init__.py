"""From the bytes of a CSV or xlsx file to a table. Nothing here imports Django, so the child starts quickly."""
