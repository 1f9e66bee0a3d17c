"""The last few minutes, sampled by the alert tick and by any open dashboard, so a new viewer sees them too."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from common.databases import ORDERS, StandbyWait, transactional
from operations.models import Sample
from operations.monitoring.facts import OrdersFacts

KEPT = timedelta(minutes=5)
CLOSEST = timedelta(seconds=1)  # However many processes sample.
# Tallies are written once a second, so a rate over a shorter time would jump about.
RATE_OVER = timedelta(seconds=4)
LONGEST_GAP = timedelta(seconds=30)  # Across a longer one nothing is known.


class Point(NamedTuple):
    at: datetime
    accepted: float | None  # Per second.
    settled: float | None
    unsent: int
    unanswered: int
    median_seconds: float | None
    p95_seconds: float | None


@transactional(ORDERS, wait=StandbyWait.NEVER)
def record(orders: OrdersFacts) -> None:
    if Sample.objects.filter(at__gt=orders.at - CLOSEST).exists():
        return
    settling = orders.settling if orders.settling and orders.settled_per_second else None
    Sample.objects.create(
        at=orders.at,
        accepted=orders.accepted,
        settled=orders.settled,
        unsent=orders.unsent.count,
        unanswered=orders.unanswered.count,
        median_seconds=settling.median_seconds if settling else None,
        p95_seconds=settling.p95_seconds if settling else None,
    )
    Sample.objects.filter(at__lt=orders.at - KEPT).delete()


def rates_at(now: datetime, accepted: int, settled: int) -> tuple[float | None, float | None]:
    """Orders accepted and settled per second, given the totals at `now`."""
    earlier = Sample.objects.filter(at__range=(now - LONGEST_GAP, now - RATE_OVER)).order_by("-at")[:1]
    return _rates(Sample(at=now, accepted=accepted, settled=settled), list(earlier))


def points(now: datetime) -> list[Point]:
    samples = list(Sample.objects.filter(at__gte=now - KEPT).order_by("at"))
    return [
        Point(s.at, *_rates(s, samples[:number]), s.unsent, s.unanswered, s.median_seconds, s.p95_seconds)
        for number, s in enumerate(samples)
    ]


def _rates(sample: Sample, earlier: Sequence[Sample]) -> tuple[float | None, float | None]:
    base = next((each for each in reversed(earlier) if sample.at - each.at >= RATE_OVER), None)
    if base is None or sample.at - base.at > LONGEST_GAP:
        return None, None
    seconds = (sample.at - base.at).total_seconds()
    return max(0, sample.accepted - base.accepted) / seconds, max(0, sample.settled - base.settled) / seconds
