from tests.harness import wait_until

WAITING_FOR_A_LOCK = "SELECT 1 FROM pg_stat_activity WHERE datname = current_database() AND wait_event_type = 'Lock'"


def test_beat_stops_in_good_order_if_sigterm_comes_in_mid_query(system):
    running = system(roles=["beat"])
    beat = running.stack["beat"]
    for _ in range(3):  # Until it has runs that it has yet to save.
        wait_until(lambda: running.take("order.outbox.queue"))
    with running.connect("orders") as db, db.transaction():
        db.execute("LOCK django_celery_beat_periodictasks")
        wait_until(lambda: running.sql("orders", WAITING_FOR_A_LOCK))
        beat.ask_to_stop()
    assert beat.stop() == 0
