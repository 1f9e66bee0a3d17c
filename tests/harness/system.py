"""The running product on a namespace of its own."""

import itertools
from contextlib import ExitStack, contextmanager

import httpx

from sandbox.running.roles import ALL_ROLES
from sandbox.stripe_stand_in import StandIn
from tests.harness.forking import ForkedStack
from tests.harness.namespace import Namespace
from tests.harness.waiting import wait_until

TEMPLATE = "migrated"
LOG_LINES_SHOWN = 60

_numbers = itertools.count(1)
live_systems = []


class System(Namespace):
    """`stack` holds the processes. `api` is an httpx client that carries the service key."""

    def __init__(self, servers, name, env, **stack_options):
        super().__init__(servers, name, env)
        self.stack = ForkedStack(env, self.folder, **stack_options)
        self.url = self.stack.url
        self.service_key = self.stack.service_key
        self.api = httpx.Client(
            base_url=self.url,
            headers={"Authorization": f"Bearer {self.service_key}"},
            timeout=60,
            trust_env=False,
        )

    def put_item(self, goods_id=1, *, price="10.00", stock=10, name="Item", **fields):
        body = {"name": name, "price": price, "stock": stock, **fields}
        return _json(self.api.put(f"/api/goods/{goods_id}", json=body))

    def top_up(self, user_id, amount):
        return _json(self.api.post(f"/api/users/{user_id}/top-ups", json={"amount": amount}))

    def place(self, user_id, goods_id=1, **fields):
        """Place an order that must be accepted."""
        return _json(self.api.post("/api/orders", json={"goodsId": goods_id, "userId": user_id, **fields}))

    def item(self, goods_id=1):
        return _json(self.api.get(f"/api/goods/{goods_id}"))

    def balance(self, user_id):
        return _json(self.api.get(f"/api/users/{user_id}"))["balance"]

    def order(self, order_sn):
        return _json(self.api.get(f"/api/orders/{order_sn}"))

    def wait_for_status(self, order_sn, status, *, timeout=60):
        wait_until(lambda: self.order(order_sn)["status"] == status, timeout=timeout)
        return self.order(order_sn)

    def check_out(self, user_id, goods_id=1, **fields):
        """Place an order, and return it once it has its `paymentUrl`."""
        return self.wait_for_status(self.place(user_id, goods_id, **fields)["orderSn"], "awaiting_buyer")

    def pay(self, order):
        """As its buyer. Returns whether the provider took the money."""
        return httpx.post(order["paymentUrl"], trust_env=False).status_code == 303

    def log_tails(self):
        for log in sorted(self.folder.glob("*.log")):
            if lines := log.read_text(errors="replace").splitlines()[-LOG_LINES_SHOWN:]:
                yield f"{self.name}/{log.name}", "\n".join(lines)


def _json(response):
    assert response.is_success, f"{response.status_code} {response.text}"
    return response.json()


@contextmanager
def system_factory(servers):
    """Yields a function that starts a `System`, and removes every one it started afterwards."""
    with ExitStack() as cleanup:

        def start(*, roles=ALL_ROLES, web_workers=1, role_env=None, cards=None, **settings):
            """`cards=True`, or the options of a `StandIn`, pays through one. It is the system's `stripe`."""
            name = f"system_{next(_numbers)}"
            env = servers.namespace(name, template=TEMPLATE)
            cleanup.callback(_drop, servers, name)
            env.update({_variable(setting): str(value) for setting, value in settings.items()})
            if cards:
                stripe = cleanup.enter_context(StandIn(**({} if cards is True else cards)))
                env = stripe.environment(env)
            system = System(servers, name, env, roles=roles, web_workers=web_workers, role_env=role_env)
            system.keeps_connections = True
            cleanup.callback(system.close_connections)
            if cards:
                system.stripe = stripe
                stripe.notify(system.url)
            live_systems.append(system)
            cleanup.callback(live_systems.remove, system)
            cleanup.callback(system.api.close)
            cleanup.callback(system.stack.kill)
            system.stack.setup()
            system.stack.start()
            return system

        yield start


def _variable(setting):
    """`close_delay_seconds` means SECKILL_CLOSE_DELAY_SECONDS. A name in capitals is taken as it is."""
    return setting if setting.isupper() else f"SECKILL_{setting.upper()}"


def _drop(servers, name):
    # A fault test may have left either server down.
    servers.postgres.start()
    servers.broker.start()
    servers.drop_namespace(name)
