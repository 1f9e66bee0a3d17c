"""The HTTP interface as a shop uses it. The tests share one running system, each with its own items and buyers."""
