"""deploy/prometheus-alerts.yml and the documented queries, under Prometheus's own promtool."""

import json
import re

import pytest

from operations.monitoring import audits
from operations.monitoring.metrics import exposition
from operations.monitoring.status import gather
from tests.deployment.support import DEPLOY, ROOT, debian_program, run

RULES = DEPLOY / "prometheus-alerts.yml"
ALERTS = re.findall(r"alert: (\w+)", RULES.read_text())

# In promtool's notation, one sample a minute: Prometheus's default. "0+60x600" rises by 60 each time.
HEALTHY = {
    'up{job="seckill"}': "1",
    'seckill_server_up{server="orders"}': "1",
    'seckill_server_up{server="broker"}': "1",
    'seckill_stage_idle_seconds{stage="send"}': "1",
    'seckill_stage_idle_seconds{stage="sweep"}': "1",
    'seckill_queue_consumers{queue="order.pay.queue"}': "1",
    'seckill_queue_consumers{queue="order.delay.queue"}': "0",
    'seckill_queue_consumers{queue="order.refund.queue"}': "0",
    'seckill_sends_total{result="confirmed"}': "0+6000",
    'seckill_sends_total{result="failed"}': "0",
    'seckill_oldest_message_age_seconds{step="unsent"}': "1",
    'seckill_oldest_message_age_seconds{step="unanswered"}': "1",
    'seckill_messages{status="needs_attention"}': "0",
    'seckill_dead_letters{service="orders"}': "0",
    'seckill_stage_batch_seconds_sum{stage="charge"}': "0+3",
    'seckill_stage_records_total{stage="charge"}': "0+6000",
    "seckill_reply_timeout_seconds": "30",
    "seckill_audit_age_seconds": "1800",
    "seckill_audit_findings": "0",
}
ABSENT = None

# Each fires its alert and no other.
FAULTS = [
    ("SeckillNotScraped", dict.fromkeys(HEALTHY, ABSENT) | {'up{job="seckill"}': "0"}),
    (
        "SeckillServerUnreachable",
        dict.fromkeys(HEALTHY, ABSENT) | {'up{job="seckill"}': "1", 'seckill_server_up{server="orders"}': "0"},
    ),
    ("SeckillBrokerAlarm", {'seckill_problem{name="broker_alarm"}': "1"}),
    ("SeckillPeriodicTasksStopped", {'seckill_stage_idle_seconds{stage="sweep"}': "0+60"}),
    ("SeckillPeriodicTasksNeverRan", {'seckill_stage_idle_seconds{stage="sweep"}': ABSENT}),
    ("SeckillPeriodicTasksNeverRan", {'seckill_stage_idle_seconds{stage="send"}': ABSENT}),
    ("SeckillQueueWithoutConsumer", {'seckill_queue_consumers{queue="order.pay.queue"}': "0"}),
    ("SeckillWebhookFailing", {'seckill_problem{name="webhook_failing"}': "1"}),
    ("SeckillAuditNotRunning", {"seckill_audit_age_seconds": "0+60"}),
    ("SeckillAuditNeverRan", {"seckill_audit_age_seconds": ABSENT, "seckill_audit_findings": ABSENT}),
    ("SeckillSendsFailing", {'seckill_sends_total{result="failed"}': "0+600"}),
    ("SeckillBacklog", {'seckill_oldest_message_age_seconds{step="unsent"}': "31"}),
    ("SeckillRepliesOverdue", {'seckill_oldest_message_age_seconds{step="unanswered"}': "31"}),
    ("SeckillMessagesNeedAttention", {'seckill_messages{status="needs_attention"}': "1"}),
    ("SeckillDeadLetters", {'seckill_dead_letters{service="orders"}': "1"}),
    ("SeckillEventsUndelivered", {'seckill_problem{name="events_undelivered"}': "1"}),
    ("SeckillPeriodicTaskHeldBack", {'seckill_problem{name="slowed_down"}': "1"}),
    ("SeckillReplicationStalled", {'seckill_problem{name="payments_replication"}': "1"}),
    ("SeckillStandbyMissing", {'seckill_problem{name="orders_standby_missing"}': "1"}),
    ("SeckillRefundFailed", {'seckill_problem{name="refund_failed"}': "1"}),
    ("SeckillDrawLate", {'seckill_problem{name="draw_late"}': "1"}),
    ("SeckillAuditFailed", {"seckill_audit_findings": "2"}),
]


@pytest.fixture
def evaluate(tmp_path):
    promtool = debian_program("promtool", "prometheus")

    def check(series, expression, expected, minutes):
        # Half a minute after a scrape: at the very instant of one, a window also holds the one before.
        samples = [{"labels": labels, "value": 1} for labels in expected]
        test = {
            "interval": "1m",
            "input_series": [
                {"series": name, "values": f"{values}{'' if '+' in values else '+0'}x{minutes}"}
                for name, values in series.items()
                if values is not ABSENT
            ],
            "promql_expr_test": [{"expr": expression, "eval_time": f"{minutes}m30s", "exp_samples": samples}],
        }
        file = tmp_path / "test.yml"
        file.write_text(
            json.dumps({"rule_files": [str(RULES)], "evaluation_interval": f"{minutes * 3}s", "tests": [test]})
        )
        run(promtool, "test", "rules", file)

    return check


@pytest.mark.parametrize(("alert", "fault"), [(None, {}), *FAULTS], ids=lambda value: str(value)[:30])
def test_each_fault_fires_its_own_alert(evaluate, alert, fault):
    minutes = 9 * 60 if alert in (None, "SeckillAuditNotRunning", "SeckillAuditNeverRan") else 10
    expected = [f'{{alertname="{alert}"}}'] if alert else []
    evaluate(HEALTHY | fault, 'group by (alertname) (ALERTS{alertstate="firing"})', expected, minutes)


def test_every_rule_is_tried_on_metrics_that_exist(databases):
    assert {alert for alert, _ in FAULTS} == set(ALERTS)
    audits.audit_unless_busy()
    exposed = set(re.findall(r"^# TYPE (\w+)", exposition(gather()).decode(), re.MULTILINE))
    assert set(re.findall(r"seckill_\w+", RULES.read_text())) <= exposed


def test_the_documented_queries_have_a_value_at_the_default_scrape_interval(evaluate):
    queries = re.findall(r"```promql\n(.*?)```", (ROOT / "docs/monitoring.md").read_text(), re.DOTALL)
    assert queries
    for query in queries:
        evaluate(HEALTHY, f"group({query})", ["{}"], 10)
