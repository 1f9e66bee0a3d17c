from datetime import datetime, timedelta

from tests.harness import wait_until

OLD_DELAY, NEW_DELAY = 15, 1


def test_after_a_change_of_close_delay_old_and_new_orders_each_close_by_their_own_timer(system):
    # Without beat there is no sweep, so only the delay queues can close an order.
    shop = system(roles=["web", "outbox", "orders", "payments"], close_delay_seconds=OLD_DELAY)
    shop.put_item()
    old = shop.wait_for_status(shop.place("no-account")["orderSn"], "pay_failed")
    wait_until(lambda: shop.depth(f"order.delay.queue.{OLD_DELAY}000") == 1)

    changed = {"SECKILL_CLOSE_DELAY_SECONDS": str(NEW_DELAY)}
    shop.stack.kill()
    shop.seckill("setup", env=changed)
    for process in shop.stack.processes.values():
        process.env.update(changed)
    shop.stack.start()
    new = shop.wait_for_status(shop.place("no-account")["orderSn"], "closed")
    closed_old = shop.wait_for_status(old["orderSn"], "closed")

    assert closed_old["closeAt"] == old["closeAt"]
    for order, delay in ((closed_old, OLD_DELAY), (new, NEW_DELAY)):
        created, due, closed = (datetime.fromisoformat(order[name]) for name in ("createdAt", "closeAt", "finishedAt"))
        assert timedelta(seconds=delay) <= due - created < timedelta(seconds=delay + OLD_DELAY - NEW_DELAY)
        assert closed >= due
    assert shop.assert_balanced()["units"] == {"stock": 10, "frozen": 0, "sold": 0}
