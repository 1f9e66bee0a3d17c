"""The periodic tasks that `seckill setup` installs for beat."""

from django_celery_beat.models import IntervalSchedule, PeriodicTask

# Name, task, and seconds between ticks.
SCHEDULE = [
    ("Scan the outbox", "orders.tasks.scan_outbox", 1),
    ("Resend unanswered requests", "orders.tasks.compensate", 1),
    ("Close orders whose timer was lost", "orders.tasks.sweep", 1),
    ("Draw raffles and serve lines", "orders.tasks.move_lines", 1),
    ("Post webhooks", "orders.tasks.deliver_webhooks", 1),
    ("Declare the topology", "orders.tasks.declare_topology", 10),
    ("Sample the charts and raise alerts", "seckill_project.tasks.watch", 5),
    ("Purge finished messages", "seckill_project.tasks.purge", 10),
    ("Audit", "seckill_project.tasks.audit", 3600),
]


def install() -> None:
    """Add what is missing. An entry that an operator has changed or disabled stays so."""
    for name, task, seconds in SCHEDULE:
        period = {"every": seconds, "period": IntervalSchedule.SECONDS}
        interval = IntervalSchedule.objects.filter(**period).first() or IntervalSchedule.objects.create(**period)
        defaults = {"task": task, "interval": interval, "expire_seconds": 2 * seconds}
        PeriodicTask.objects.get_or_create(name=name, defaults=defaults)
