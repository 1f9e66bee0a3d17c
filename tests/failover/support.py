"""The product on two databases that each have a synchronous standby."""

import itertools
import threading
from contextlib import ExitStack, closing, contextmanager, suppress

import psycopg

from sandbox.embedded.home import throwaway_folder
from sandbox.embedded.replicated import ReplicatedPostgres
from sandbox.embedded.servers import SERVICES
from sandbox.stripe_stand_in import StandIn
from tests.failover.pooler import Pooler
from tests.harness import System, wait_until
from tests.harness.faults import cut_silent
from tests.harness.system import live_systems

WAITING_SESSIONS = "FROM pg_stat_activity WHERE wait_event = 'SyncRep'"

numbers = itertools.count(1)


def url_setting(service):
    return f"SECKILL_{service.upper()}_DATABASE_URL"


class ReplicatedSystem(System):
    """`pairs` has each service's `ReplicatedPostgres`. `sql` and `value` read its current primary."""

    def connect(self, service, *, superuser=True):
        return psycopg.connect(self.pairs[service].primary.postgres.superuser_url, dbname=service, autocommit=True)

    def new_item(self, **terms):
        return self.put_item(next(numbers), **terms)["id"]

    def new_user(self):
        user = f"user-{next(numbers)}"
        self.top_up(user, "100.00")
        return user

    def post(self, path, body, key):
        return self.api.post(path, json=body, headers={"Idempotency-Key": key})

    def post_until_accepted(self, path, body, key):
        """Repeats the request as the manual tells a shop to."""
        answer = wait_until(lambda: (got := self.post(path, body, key)).status_code != 503 and got)
        assert answer.is_success, answer.text
        return answer.json()

    def heal(self):
        for pair in self.pairs.values():
            pair.primary.postgres.start()
            cut_silent(pair.primary.clients)
            pair.primary.replication.resume()
            if not pair.has_standby:
                pair.rebuild_standby()
        self.stack.start()
        if not self.stripe:
            self.post_until_accepted("/api/users/healed/top-ups", {"amount": "1.00"}, f"healed-{next(numbers)}")
        wait_until(
            lambda: self.api.put("/api/goods/999999", json={"name": "Healed", "price": "1.00", "stock": 0}).is_success
        )


@contextmanager
def replicated_system(servers, *, cards=False, pooled=False):
    """With `cards` its `stripe` is a stand-in. With `pooled` each database has a PgBouncer, in its `poolers`."""
    with ExitStack() as cleanup:
        name, folder = f"replicated_{next(numbers)}", cleanup.enter_context(throwaway_folder())
        servers.broker.add_vhost(name)
        cleanup.callback(servers.broker.delete_vhost, name)
        pairs = {service: cleanup.enter_context(ReplicatedPostgres(folder / service)) for service in SERVICES}
        urls = {url_setting(service): pair.create_database(service) for service, pair in pairs.items()}
        poolers = {}
        for service, pair in pairs.items() if pooled else ():
            poolers[service] = cleanup.enter_context(closing(Pooler(pair, urls[url_setting(service)], folder)))
            urls[url_setting(service)] = poolers[service].url
        env = servers.environment(name) | urls | {"SECKILL_REPLY_TIMEOUT_SECONDS": "2"}
        stripe = cleanup.enter_context(StandIn(latency=0.2)) if cards else None
        system = ReplicatedSystem(servers, name, stripe.environment(env) if stripe else env)
        system.pairs, system.poolers, system.stripe = pairs, poolers, stripe
        if stripe:
            stripe.notify(system.url)
        with running(system):
            yield system


@contextmanager
def running(system):
    live_systems.append(system)
    try:
        with closing(system.api):
            system.stack.setup()
            system.stack.start()
            yield system
    finally:
        system.stack.kill()
        live_systems.remove(system)


@contextmanager
def watchdog(pair, function):
    """Applies a function such as pg_cancel_backend to every commit that waits. Yields the list of its victims."""
    victims, done = [], threading.Event()

    def watch():
        while not done.wait(0.02):
            with suppress(psycopg.OperationalError), pair.primary.postgres.connect() as db:
                while not done.wait(0.02):
                    victims.extend(db.execute(f"SELECT pid, {function}(pid) {WAITING_SESSIONS}"))

    thread = threading.Thread(target=watch)
    thread.start()
    try:
        yield victims
    finally:
        done.set()
        thread.join()


def lose_the_primary(pair):
    pair.primary.postgres.kill()
    pair.primary.replication.cut()  # What the proxy held back must not reach the standby now.
    pair.fail_over()
