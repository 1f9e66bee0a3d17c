"""What the status says once staff have changed a periodic task."""

import pytest
from django_celery_beat.models import CrontabSchedule, IntervalSchedule, PeriodicTask

from common.protocol import topology
from operations.monitoring import periodic
from operations.monitoring.database_facts import orders_facts
from operations.monitoring.diagnosis import problems_in
from operations.monitoring.facts import BrokerFacts, Facts, Queue
from seckill_project import schedule

SCAN, COMPENSATE, SWEEP = "Scan the outbox", "Resend unanswered requests", "Close orders whose timer was lost"
LAST_RAN = "INSERT INTO tally (name, count, calls, seconds, last_at) VALUES (%s, 0, 1, 0, now() - %s * interval '1 s')"
AUDITED = "INSERT INTO monitoring_audit (at, finding_count, complete) VALUES (now() - %s * interval '1 s', 0, true)"
DAY = 86_400


@pytest.fixture(autouse=True)
def _schedule_as_installed_afterwards(databases):
    yield
    PeriodicTask.objects.all().delete()
    schedule.install()


def problems():
    broker = BrokerFacts(queues={route.queue: Queue(ready=0, consumers=1) for route in topology.WORK}, alarm=False)
    facts = Facts(orders=orders_facts(), payments=None, broker=broker, unreachable={}, not_configured=[])
    return {problem.name: problem.text for problem in problems_in(facts)}


def arrange(databases, intervals, idle):
    for name, seconds in intervals.items():
        interval = IntervalSchedule.objects.create(every=seconds, period=IntervalSchedule.SECONDS)
        assert PeriodicTask.objects.filter(name=name).update(interval=interval)
    for tally, seconds in ({"send": 0, "compensate": 0, "sweep": 0} | idle).items():
        databases.sql("orders", *((AUDITED, [seconds]) if tally == "audit" else (LAST_RAN, [tally, seconds])))


@pytest.mark.parametrize(
    ("intervals", "idle", "expected"),
    [
        ({}, {}, []),
        ({SCAN: 60}, {"send": 50}, ["slowed_down"]),
        ({SCAN: 60}, {"send": 80}, ["slowed_down", "outbox_stalled"]),
        ({COMPENSATE: 300, SWEEP: 300}, {"compensate": 200, "sweep": 200}, ["slowed_down"]),
        ({COMPENSATE: 300, SWEEP: 300}, {"compensate": 400, "sweep": 400}, ["slowed_down", "ticks_stalled"]),
        ({SWEEP: DAY}, {"sweep": 5000}, ["slowed_down"]),
        ({SWEEP: DAY}, {"sweep": 5000, "compensate": 20, "send": 20}, ["slowed_down", "ticks_stalled"]),
        ({SWEEP: 9, COMPENSATE: 9, SCAN: 9}, {"sweep": 11, "compensate": 11, "send": 11}, []),
        ({SWEEP: 5}, {"sweep": 100}, ["task_overdue"]),
        ({"Audit": 7 * DAY}, {"audit": 6 * DAY}, []),
        ({"Audit": 7 * DAY}, {"audit": 8 * DAY}, ["task_overdue"]),
    ],
)
def test_a_task_is_judged_by_the_interval_that_it_has(databases, intervals, idle, expected):
    arrange(databases, intervals, idle)
    assert list(problems()) == expected


def test_slowed_tasks_are_named_with_their_intervals(databases):
    arrange(databases, {SCAN: 300}, {"sweep": 5000})
    PeriodicTask.objects.filter(name=SWEEP).update(interval=None, crontab=CrontabSchedule.objects.create(hour=3))
    assert problems() == {
        "slowed_down": f"slowed down under Periodic tasks: {SWEEP} runs only at set times; {SCAN} runs every 5 min"
    }


def test_the_limits_name_tasks_that_exist_and_allow_their_installed_intervals():
    installed = {task: seconds for _, task, seconds in schedule.SCHEDULE}
    assert periodic.AUDIT_TASK in installed
    assert all(installed[task] < limit for task, limit in periodic.TOO_SLOW_SECONDS.items())
