"""One running product for the fault tests, with a proxy between each role and each of its servers."""

import asyncio
import itertools
import json
import threading
from contextlib import contextmanager

from sandbox.drill import comparison
from sandbox.drill.buyers import Buyers
from sandbox.drill.plan import draw_plan
from sandbox.load import shop
from sandbox.load.accounts import open_accounts
from sandbox.load.client import Target
from sandbox.running.roles import ALL_ROLES
from tests.harness import wait_until
from tests.harness.faults import TrippingProxy, cut_silent

REPLY_TIMEOUT = 0.25
CLOSE_DELAY = 1.5
BUYERS = 30_000
BUYERS_PER_SECOND = 20

PAY, REVERSE, RESULT = "order.pay.queue", "order.reverse.queue", "pay.result.queue"
CLOSE, OUTBOX, UPKEEP = "order.delay.process.queue", "order.outbox.queue", "order.upkeep.queue"

_numbers = itertools.count(100)


class Rig:
    """Has all that a `System` has. The load is the drill's buyers, so it cancels, refunds and pays again too."""

    def __init__(self, start_system, cleanup):
        self.system = start_system(roles=[], reply_timeout_seconds=REPLY_TIMEOUT, close_delay_seconds=CLOSE_DELAY)
        self.to_database, self.to_broker = {}, {}
        for role in ALL_ROLES:
            setting = f"SECKILL_{'PAYMENTS' if role == 'payments' else 'ORDERS'}_DATABASE_URL"
            self.to_database[role] = TrippingProxy(self.env[setting])
            self.to_broker[role] = TrippingProxy(self.env["SECKILL_BROKER_URL"])
            self.stack.add(
                role, env={setting: self.to_database[role].url, "SECKILL_BROKER_URL": self.to_broker[role].url}
            )
        for proxy in self.proxies:
            cleanup.callback(proxy.close)
        self.plan = draw_plan(seed=1, orders=BUYERS, probes=0)
        open_accounts(self.stack, self.plan.balances.items())
        self.stack.wait_ready()

        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        cleanup.callback(self._loop.call_soon_threadsafe, self._loop.stop)
        self._target = Target(self.url, self.service_key)
        self.buyers = Buyers(self.plan, [self._target])
        self._soon(self.buyers.open_items()).result()
        crowd = self._soon(self.buyers.run())
        cleanup.callback(wait_until, lambda: not asyncio.all_tasks(self._loop))
        cleanup.callback(crowd.cancel)

    def __getattr__(self, name):
        return getattr(self.system, name)

    @property
    def proxies(self):
        return [*self.to_database.values(), *self.to_broker.values()]

    @contextmanager
    def under_load(self, per_second=BUYERS_PER_SECOND):
        """Buyers keep coming inside the block. After it, all must end as they were told, and balance."""
        flow = self._soon(self.buyers.admit(len(self.plan.buyers), per_second))
        try:
            self.wait_for_buyers(10)
            yield
            assert not flow.done(), "the buyers ran out"
        finally:
            flow.cancel()
        self.assert_all_is_well()

    def wait_for_buyers(self, count):
        """Until this many more have been answered."""
        enough = self.buyers.answered + count
        wait_until(lambda: self.buyers.answered >= enough, timeout=120)

    def assert_new_orders_get_paid(self):
        self.wait_for_status(self.new_order()["orderSn"], "paid", timeout=150)

    def assert_all_is_well(self):
        wait_until(lambda: self.buyers.left == self.buyers.admitted, timeout=150)
        self.wait_for_rest()
        orders = {order["orderSn"]: order for order in self._soon(shop.list_all(self._target, "/api/orders")).result()}
        assert list(comparison.at_rest(self.env, self.plan, self.buyers.visits, orders)) == []
        assert [name for name, process in self.stack.processes.items() if process.died] == []
        self.assert_balanced()

    def wait_for_rest(self):
        wait_until(lambda: self.value("orders", comparison.COUNT_UNFINISHED) == 0, timeout=150, interval=0.1)

    def new_item(self, stock=1000):
        return self.put_item(next(_numbers), price="10.00", stock=stock)["id"]

    def new_user(self, balance="100.00"):
        return self.top_up(f"user-{next(_numbers)}", balance)["id"]

    def new_order(self, balance="100.00"):
        """For 10.00, by a user and of an item that nobody else touches."""
        return self.place(self.new_user(balance), self.new_item())

    def message(self, order, suffix="pay:1"):
        """Under load, the first pay request may be in a row that the order shares."""
        own = self.sql("orders", "SELECT * FROM local_message WHERE message_id = %s", [f"{order['orderSn']}:{suffix}"])
        shared = "SELECT m.* FROM local_message AS m JOIN orders ON shared_message_id = m.id WHERE order_sn = %s"
        [row] = own or self.sql("orders", shared, [order["orderSn"]] if suffix == "pay:1" else [None])
        return row

    def charges(self, order):
        """How many times money moved for it."""
        statement = "SELECT count(*) FROM pay WHERE xid = %s AND trantype = 1 AND status = 0"
        return self.value("payments", statement, [order["orderSn"]])

    def assert_paid_once(self, order):
        self.wait_for_status(order["orderSn"], "paid")
        self.wait_for_rest()
        item = self.item(order["goodsId"])
        assert (self.charges(order), self.balance(order["userId"])) == (1, "90.00")
        assert (item["stock"], item["frozenStock"], item["sold"]) == (999, 0, 1)

    def tally(self, service, name, column="count"):
        return self.value(service, f"SELECT coalesce(sum({column}), 0) FROM tally WHERE name = %s", [name])

    def log_from_now(self, role):
        """A function that gives what the role has logged since this call."""
        log = self.stack[role].log
        start = log.stat().st_size
        return lambda: log.read_bytes()[start:].decode(errors="replace")

    def consumers(self, queue):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).consumer_count

    def take_down(self, role, queue):
        """Kill a worker, and wait until the broker knows."""
        self.stack[role].kill()
        wait_until(lambda: self.consumers(queue) == 0)

    def heal(self):
        for proxy in self.proxies:
            cut_silent(proxy)
        self.servers.postgres.start()
        self.servers.broker.start()
        self.stack.start()

    def _soon(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)


def records_in(bodies):
    documents = [json.loads(body) for body in bodies]
    return [record for document in documents for record in (document if isinstance(document, list) else [document])]
