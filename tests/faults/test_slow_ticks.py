"""Slow periodic tasks beside settlement, on the orders worker's documented command."""

from tests.faults.rig import UPKEEP
from tests.harness import wait_until

WAITING_FOR_THE_LOCK = "SELECT count(*) FROM pg_locks WHERE relation = 'monitoring_audit'::regclass AND NOT granted"


def test_results_settle_while_the_audit_and_the_alert_check_both_hang(rig):
    user, item = rig.new_user(), rig.new_item()
    with rig.connect("orders") as db, db.transaction():
        db.execute("LOCK TABLE monitoring_audit")
        for task in ("audit", "watch"):
            headers = {"task": f"seckill_project.tasks.{task}", "id": task}
            rig.publish(UPKEEP, [[], {}, {}], content_type="application/json", application_headers=headers)
        wait_until(lambda: rig.value("orders", WAITING_FOR_THE_LOCK) == 2)
        log = rig.log_from_now("orders")

        rig.wait_for_status(rig.place(user, item)["orderSn"], "paid")

        assert "waits for its next tick" not in log()  # Neither gave up its process first.
        assert rig.value("orders", WAITING_FOR_THE_LOCK) == 2
