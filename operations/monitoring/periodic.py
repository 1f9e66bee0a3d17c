"""Whether the periodic tasks run, judged by the intervals that staff have given them."""

import math
from collections.abc import Iterator

from django_celery_beat.models import PeriodicTask

from operations.monitoring.facts import OrdersFacts, Schedule
from operations.monitoring.wording import ago, duration
from orders.outbox import SCAN_TASK

STALL_SECONDS = 10  # Beat ticks every second, and tallies are written every second.
OVERDUE_SECONDS = 60  # One task alone gets longer, since it may have much to do.
AUDIT_OVERDUE_SECONDS = 8 * 3600  # An audit waits up to six hours for a rush to pass.

AUDIT_TASK = "seckill_project.tasks.audit"
RECOVERY_TASKS = {"orders.tasks.compensate": "compensate", "orders.tasks.sweep": "sweep"}  # Each with its tally.

# From these intervals on, buyers or alerts wait for the task. The audit and the purge may have any interval.
TOO_SLOW_SECONDS = {
    **dict.fromkeys([SCAN_TASK, *RECOVERY_TASKS, "orders.tasks.move_lines", "orders.tasks.deliver_webhooks"], 10),
    "seckill_project.tasks.watch": 60,
    "orders.tasks.declare_topology": 600,
}


def read_schedules() -> dict[str, Schedule]:
    """The enabled tasks. Of two rows for one task, the quicker counts."""
    rows = PeriodicTask.objects.filter(enabled=True).select_related("interval")
    found = [(row.interval.schedule.seconds if row.interval else math.inf, row.task, row.name) for row in rows]
    return {
        task: Schedule(name=name, seconds=None if seconds == math.inf else seconds)
        for seconds, task, name in sorted(found, reverse=True)
    }


def is_late(orders: OrdersFacts, task: str, tally: str) -> bool:
    """Never for a task that has no interval, because nobody can tell when it is due."""
    interval, idle = _interval(orders, task), orders.of(tally).idle_seconds
    if interval is None:
        return False
    return interval < STALL_SECONDS if idle is None else idle >= interval + STALL_SECONDS


def have_stalled(orders: OrdersFacts) -> bool:
    """One of the two tasks may just be busy. If one is switched off or slowed down, the other decides."""
    quick = [task for task in RECOVERY_TASKS if (_interval(orders, task) or math.inf) < STALL_SECONDS]
    judged = quick or [task for task in RECOVERY_TASKS if _interval(orders, task)]
    return bool(judged) and all(is_late(orders, task, RECOVERY_TASKS[task]) for task in judged)


def slowed_down(orders: OrdersFacts) -> Iterator[str]:
    for task, schedule in orders.schedules.items():
        if task in TOO_SLOW_SECONDS and (schedule.seconds or math.inf) >= TOO_SLOW_SECONDS[task]:
            how_often = f"every {duration(schedule.seconds)}" if schedule.seconds else "only at set times"
            yield f"{schedule.name} runs {how_often}"


def overdue(orders: OrdersFacts) -> Iterator[str]:
    """The tasks that ran once, and have now missed their own interval by far."""
    last_runs = {task: (orders.of(tally).idle_seconds, OVERDUE_SECONDS) for task, tally in RECOVERY_TASKS.items()}
    last_runs[AUDIT_TASK] = (orders.audit.age_seconds if orders.audit else None, AUDIT_OVERDUE_SECONDS)
    for task, (idle, allowed) in last_runs.items():
        schedule = orders.schedules.get(task)
        if schedule and schedule.seconds and idle and idle >= schedule.seconds + allowed:
            yield f"{schedule.name} is due every {duration(schedule.seconds)} and last finished {ago(idle)}"


def _interval(orders: OrdersFacts, task: str) -> float | None:
    """A task whose row was deleted counts as installed, so that its absence shows."""
    if task in orders.schedules:
        return orders.schedules[task].seconds
    return None if task in orders.switched_off else 1
