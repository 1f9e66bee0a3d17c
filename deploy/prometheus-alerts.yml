# Example rules for a scrape job named "seckill"; see docs/monitoring.md.
# Every web process reports the same totals, so instances are combined with max() and never with sum().
groups:
  - name: seckill
    rules:
      # The built-in alerts cannot send these: they need beat, the broker, a worker and the orders database.
      - alert: SeckillNotScraped
        expr: absent(up{job="seckill"} == 1)
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No web process answers /metrics."}
      - alert: SeckillServerUnreachable
        expr: min by (server) (seckill_server_up) == 0
        for: 30s
        labels: {severity: critical}
        annotations: {summary: "Seckill cannot reach a server: {{ $labels.server }}."}
      - alert: SeckillBrokerAlarm
        expr: max(seckill_problem{name="broker_alarm"}) == 1
        labels: {severity: critical}
        annotations: {summary: "The broker is low on memory or disk and blocks all publishing."}
      - alert: SeckillPeriodicTasksStopped
        expr: min by (stage) (seckill_stage_idle_seconds{stage=~"send|sweep"}) > 30
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.stage }} stage has stopped; `seckill status` says why."}
      # A stage that never ran has no series, so no comparison can fire.
      - alert: SeckillPeriodicTasksNeverRan
        expr: |
          (absent(seckill_stage_idle_seconds{stage="send"}) or absent(seckill_stage_idle_seconds{stage="sweep"}))
            and on () seckill_server_up{server="orders"} == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "The {{ $labels.stage }} stage has never run, so beat or its worker is not started."}
      - alert: SeckillQueueWithoutConsumer
        expr: max by (queue) (seckill_queue_consumers{queue!~"order\\.(delay|events|refund)\\.queue.*"}) == 0
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "Nothing consumes {{ $labels.queue }}."}
      - alert: SeckillPeriodicTaskHeldBack
        expr: max by (name) (seckill_problem{name=~"switched_off|slowed_down|task_overdue"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "A periodic task is switched off, slowed down or overdue."}
      - alert: SeckillWebhookFailing
        expr: max(seckill_problem{name="webhook_failing"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Built-in alerts are not reaching their webhook."}
      - alert: SeckillAuditNotRunning
        expr: min(seckill_audit_age_seconds) > 8 * 3600
        labels: {severity: warning}
        annotations: {summary: "No audit has finished for eight hours."}
      - alert: SeckillAuditNeverRan
        expr: absent(seckill_audit_age_seconds) and on () seckill_server_up{server="orders"} == 1
        for: 8h
        labels: {severity: warning}
        annotations: {summary: "No audit has ever finished."}
      - alert: SeckillSendsFailing
        expr: |
          max(rate(seckill_sends_total{result="failed"}[5m]))
            / sum(max by (result) (rate(seckill_sends_total[5m]))) > 0.01
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "The broker does not confirm {{ $value | humanizePercentage }} of messages."}

      # These repeat the built-in alerts.
      - alert: SeckillBacklog
        expr: max(seckill_oldest_message_age_seconds{step="unsent"}) > max(seckill_reply_timeout_seconds)
        labels: {severity: critical}
        annotations: {summary: "A message has been unsent for {{ $value | humanizeDuration }}."}
      - alert: SeckillRepliesOverdue
        expr: max(seckill_oldest_message_age_seconds{step="unanswered"}) > max(seckill_reply_timeout_seconds)
        labels: {severity: critical}
        annotations: {summary: "A request has had no reply for {{ $value | humanizeDuration }}."}
      - alert: SeckillMessagesNeedAttention
        expr: max(seckill_messages{status="needs_attention"}) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} messages got no reply after five resends."}
      - alert: SeckillDeadLetters
        expr: max by (service) (seckill_dead_letters) > 0
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.service }} service has {{ $value }} open dead letters."}
      - alert: SeckillEventsUndelivered
        expr: max(seckill_problem{name="events_undelivered"}) == 1
        labels: {severity: warning}
        annotations: {summary: "Events are not reaching their webhook."}
      - alert: SeckillReplicationStalled
        expr: max by (name) (seckill_problem{name=~"(orders|payments)_replication"}) == 1
        labels: {severity: critical}
        annotations: {summary: "Commits wait for a synchronous standby that is away ({{ $labels.name }})."}
      - alert: SeckillStandbyMissing
        expr: max by (name) (seckill_problem{name=~"(orders|payments)_standby_missing"}) == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "A database has fewer standbys than it had ({{ $labels.name }})."}
      - alert: SeckillRefundFailed
        expr: max(seckill_problem{name="refund_failed"}) == 1
        labels: {severity: warning}
        annotations: {summary: "A refund has failed, and its buyer still waits for the money."}
      - alert: SeckillDrawLate
        expr: max(seckill_problem{name="draw_late"}) == 1
        labels: {severity: critical}
        annotations: {summary: "A raffle is not drawn, perhaps for want of its beacon."}
      - alert: SeckillAuditFailed
        expr: max(seckill_audit_findings) > 0
        labels: {severity: critical}
        annotations: {summary: "The audit found {{ $value }} discrepancies."}
