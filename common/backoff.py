"""How long to wait before trying again. The outbox, webhooks and calls to the provider all follow this rule.

The pause doubles with each failure, from `first` up to `longest`. Up to a quarter is then taken off at random, so that
what failed together is not tried again together.
"""

import random

MOST_DOUBLINGS = 30  # Keeps the power within range, however many failures there were.


def seconds(failures: int, first: float, longest: float) -> float:
    """With no earlier failure, the pause is `first`."""
    return min(first * 2.0 ** min(failures, MOST_DOUBLINGS), longest) * (1 - random.random() / 4)


def interval(failures: str, first: float, longest: float) -> str:
    """The same pause as an SQL interval. `failures` is an SQL expression."""
    doubled = f"{first} * 2 ^ least({failures}, {MOST_DOUBLINGS})"
    return f"least({doubled}, {longest}) * (1 - random() / 4) * interval '1 second'"
