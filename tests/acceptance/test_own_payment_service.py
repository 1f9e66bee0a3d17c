"""Another payment service can replace the built-in one, and `check_payments` tells a faulty one apart."""

import itertools
import json
import os
import shutil
import subprocess
import threading
import uuid
from collections import defaultdict
from contextlib import ExitStack, contextmanager, suppress
from decimal import Decimal
from io import StringIO
from pathlib import Path

import amqp
import pytest
from django.core.management import CommandError, call_command
from kombu import Connection

from common.messaging import broker
from common.protocol import topology
from tests.faults.rig import records_in
from tests.harness.namespace import Namespace
from tests.harness.waiting import wait_until

EXAMPLE = Path(__file__).parents[2] / "examples" / "payment-service-node"
ROUTES = (*topology.PAYMENTS_WORK, topology.RESULT)
FUNDED = ("--user", "alice", "--balance", "10.00")
PATIENT = ("--timeout", "60")


class ToyService:
    """A payment service in memory, correct but for one `fault`."""

    def __init__(self, fault=None):
        self.fault = fault
        self.balance = Decimal("10.00")
        self.outcomes, self.charges, self.reversals = {}, {}, {}
        self.refs = map(str, itertools.count(1))

    def results_for(self, queue, body):
        try:
            parsed = json.loads(body)
        except ValueError:
            return []
        if isinstance(parsed, list) and self.fault == "reads only the first of an array":
            parsed = parsed[:1]
        decide = self.pay if queue == topology.PAY.queue else self.reverse
        results = []
        for record in parsed if isinstance(parsed, list) else [parsed]:
            if "addedLater" in record and self.fault == "drops records with unknown fields":
                continue
            if Decimal(record["amount"]) < 0 and self.fault != "charges negative amounts":
                continue
            if result := decide(record):
                results.append({"orderSn": record["orderSn"], **result})
        if self.fault == "names its statuses":
            return [{**result, "status": "SUCCESS"} for result in results]
        return results

    def pay(self, record):
        key = record["orderSn"], record["attempt"]
        if stored := self.outcomes.get(key):
            if self.fault == "ignores duplicates":
                return None
            if self.fault == "declines duplicates":
                return {**stored, "status": 1}
            if self.fault == "debits duplicates" and stored["status"] == 0:
                self.balance -= Decimal(record["amount"])
            if not (self.fault == "forgets declines" and stored["status"] == 1):
                return stored
        attempt = {} if self.fault == "omits the attempt" else {"attempt": record["attempt"]}
        self.outcomes[key] = {**self.charge(record), **attempt}
        return self.outcomes[key]

    def charge(self, record):
        order_sn, amount = record["orderSn"], Decimal(record["amount"])
        if order_sn in self.reversals and self.fault != "charges after a reversal":
            return {"status": 1}
        if order_sn not in self.charges or self.fault == "charges every attempt":
            if record["userId"] != "alice" or amount > self.balance:
                return {"status": 1}
            self.balance -= amount
            self.charges[order_sn] = amount, next(self.refs)
        return {"status": 0, "paymentRef": self.charges[order_sn][1]}

    def reverse(self, record):
        order_sn = record["orderSn"]
        repeat = order_sn in self.reversals
        if order_sn in self.charges and (not repeat or self.fault == "refunds repeats"):
            self.balance += self.charges[order_sn][0]
        if repeat and self.fault == "voids repeats":
            return {"status": 2}
        return self.reversals.setdefault(order_sn, {"status": 3 if order_sn in self.charges else 2})


class ToyRefunder(ToyService):
    """It also makes partial refunds."""

    def __init__(self, fault=None):
        super().__init__(fault)
        self.refunds = defaultdict(dict)  # Of each order, the amount by number. That of a failed one is None.

    def results_for(self, queue, body):
        if b'"received"' in body:
            return []
        if queue != topology.REFUND.queue:
            return super().results_for(queue, body)
        return [self.refund(record["orderSn"], record) for record in records_in([body])]

    def refund(self, order_sn, record):
        made, amount = self.refunds[order_sn], Decimal(record["refund"])
        if record["number"] not in made or self.fault == "pays each copy":
            fits = amount <= self.left(order_sn) or self.fault == "refunds more than it took"
            made[record["number"]] = amount if fits else None
            if fits and (not record["paidOutside"] or self.fault == "pays what was paid outside"):
                self.balance += amount
        return self.report(order_sn)

    def reverse(self, record):
        order_sn = record["orderSn"]
        for listed in record.get("refunds", []) if self.fault != "ignores listed refunds" else []:
            self.refund(order_sn, listed)
        if order_sn in self.charges and order_sn not in self.reversals and self.fault != "reverses the whole charge":
            self.balance -= self.charges[order_sn][0] - self.left(order_sn)
        result = super().reverse(record)
        return self.report(order_sn) if self.refunds[order_sn] else result

    def left(self, order_sn):
        if order_sn not in self.charges or order_sn in self.reversals:
            return 0
        return self.charges[order_sn][0] - sum(filter(None, self.refunds[order_sn].values()))

    def report(self, order_sn):
        made, whole = self.refunds[order_sn], order_sn in self.reversals
        return {
            "orderSn": order_sn,
            "status": 5,
            "revision": 1 if self.fault == "keeps its revision" else len(made) + whole,
            "refundedAmount": f"{self.charges.get(order_sn, [0])[0] - self.left(order_sn):.2f}",
            "refundStatus": "succeeded" if whole else None,
            "refunds": [{"number": n, "status": "succeeded" if paid else "failed"} for n, paid in made.items()],
        }


class ToyCheckout:
    """A hosted checkout in memory, correct but for one `fault`. A buyer pays by making the file that its URL names."""

    def __init__(self, folder, fault):
        self.folder, self.fault = folder, fault
        self.pages, self.ended = {}, {}

    def results_for(self, queue, body):
        parsed = json.loads(body)
        decide = self.pay if queue == topology.PAY.queue else self.reverse
        return [{"orderSn": parsed["orderSn"], **decide(parsed)}]

    def pay(self, record):
        order_sn = record["orderSn"]
        if order_sn in self.ended and self.fault != "opens after a void":
            return {"status": 1, "attempt": record["attempt"]}
        if order_sn not in self.pages or self.fault == "opens a page for each repeat":
            self.pages[order_sn] = self.folder / uuid.uuid4().hex
        url = None if self.fault == "omits the URL" else self.pages[order_sn].as_uri()
        return {"status": 4, "attempt": record["attempt"], "paymentUrl": url}

    def reverse(self, record):
        order_sn = record["orderSn"]
        paid = order_sn in self.pages and self.pages[order_sn].exists()
        if paid and record.get("expire") and self.fault != "refunds on expiry":
            return {"status": 0}
        return self.ended.setdefault(order_sn, {"status": 3 if paid else 2})


@contextmanager
def serving(namespace, service):
    stop = threading.Event()

    def answer(queue, message):
        for result in service.results_for(queue, message.body):
            reply = amqp.Message(json.dumps(result).encode())
            channel.basic_publish(reply, topology.RESULT.exchange, topology.RESULT.key)

    def drain():
        while not stop.is_set():
            with suppress(TimeoutError):
                connection.drain_events(timeout=0.05)

    with Connection(namespace.env["SECKILL_BROKER_URL"]) as connection:
        channel = connection.default_channel
        for queue in (
            topology.PAY.queue,
            topology.REVERSE.queue,
            *[topology.REFUND.queue] * hasattr(service, "refund"),
        ):
            channel.basic_consume(queue, no_ack=True, callback=lambda message, q=queue: answer(q, message))
        thread = threading.Thread(target=drain)
        thread.start()
        try:
            yield service
        finally:
            stop.set()
            thread.join()


def declare_queues(namespace):
    with Connection(namespace.env["SECKILL_BROKER_URL"]) as connection:
        broker.declare(connection.default_channel, ROUTES)


@pytest.fixture(scope="module")
def declared(servers):
    namespace = Namespace(servers, "own_payments", servers.namespace("own_payments"))
    declare_queues(namespace)
    yield namespace
    servers.drop_namespace(namespace.name)


@pytest.fixture
def test_broker(declared):
    wait_until(lambda: not any(consumers(declared, route) for route in ROUTES))
    declared.purge_queues(*(route.queue for route in ROUTES))
    return declared


def consumers(namespace, route):
    with namespace.channel() as channel:
        return channel.queue_declare(route.queue, passive=True).consumer_count


def check(namespace, *arguments):
    """The report as {outcome: {duty: detail}}, and the command's error if it failed."""
    out, error = StringIO(), None
    try:
        call_command("check_payments", "--broker", namespace.env["SECKILL_BROKER_URL"], *arguments, stdout=out)
    except CommandError as raised:
        error = str(raised)
    report = {"ok": {}, "broken": {}, "skipped": {}}
    for line in out.getvalue().splitlines()[:-1]:
        duty, _, detail = line[8:].partition(": ")
        report[line[:8].strip()][duty] = detail
    return report, error


def assert_passes(namespace, duties=22):
    report, error = check(namespace, *FUNDED, *PATIENT)
    assert (report["broken"], report["skipped"], error) == ({}, {}, None)
    assert len(report["ok"]) == duties


@pytest.mark.parametrize(("toy", "duties"), [(ToyService, 17), (ToyRefunder, 22)])
def test_a_correct_service_passes_and_the_user_keeps_their_money(test_broker, toy, duties):
    with serving(test_broker, toy()) as service:
        assert_passes(test_broker, duties)
    assert service.charges
    assert service.balance == Decimal("10.00")


def test_without_a_balance_the_duties_that_need_it_are_skipped(test_broker):
    with serving(test_broker, ToyService()):
        report, error = check(test_broker, "--user", "alice", *PATIENT)
    assert set(report["skipped"]) == {"decline_stored", "new_attempt_decided_afresh"}
    assert error is None


@pytest.mark.parametrize(
    ("fault", "duty", "detail"),
    [
        ("declines duplicates", "duplicate_answered_alike", "answered differently"),
        ("debits duplicates", "duplicate_answered_alike", "less than 10.00"),
        ("debits duplicates", "concurrent_duplicates_alike", "less than 10.00"),
        ("forgets declines", "decline_stored", "was charged"),
        ("omits the attempt", "attempt_echoed", "attempt missing"),
        ("charges every attempt", "one_charge_per_order", "charged again"),
        ("charges after a reversal", "no_charge_after_reversal", "was charged"),
        ("voids repeats", "reversal_repeated_alike", "answered differently"),
        ("refunds repeats", "reversal_repeated_alike", "more than 10.00"),
    ],
)
def test_a_wrong_answer_breaks_the_duty_by_name(test_broker, fault, duty, detail):
    with serving(test_broker, ToyService(fault)):
        report, error = check(test_broker, *FUNDED, *PATIENT, "--only", duty)
    assert detail in report["broken"][duty]
    assert error == f"Broken duties: {duty}"


@pytest.mark.parametrize(
    ("fault", "duty", "detail"),
    [
        ("pays each copy", "partial_refund_made_once", "more than 9.98"),
        ("keeps its revision", "partial_refund_made_once", "has revision 1"),
        ("refunds more than it took", "partial_refund_within_charge", "2: 'succeeded'}; expected"),
        ("reverses the whole charge", "reversal_refunds_the_rest", "more than 10.00"),
        ("ignores listed refunds", "reversal_takes_refunds_first", "no report of the whole refund"),
        ("pays what was paid outside", "paid_outside_moves_no_money", "more than 9.99"),
    ],
)
def test_a_faulty_partial_refund_breaks_the_duty_by_name(test_broker, fault, duty, detail):
    with serving(test_broker, ToyRefunder(fault)):
        report, error = check(test_broker, *FUNDED, "--timeout", "2" if "no " in detail else "60", "--only", duty)
    assert detail in report["broken"][duty]
    assert error == f"Broken duties: {duty}"


def test_charging_a_negative_amount_is_reported(test_broker):
    with serving(test_broker, ToyService("charges negative amounts")):
        report, _ = check(test_broker, *FUNDED, *PATIENT)
    assert report["broken"] == {"bad_record_survived": "a negative amount was charged"}


@pytest.mark.parametrize(
    ("fault", "duty", "detail"),
    [
        ("ignores duplicates", "duplicate_answered", "no answer in 2 s"),
        ("reads only the first of an array", "arrays_accepted", "no answer in 2 s"),
        ("drops records with unknown fields", "unknown_fields_ignored", "no answer in 2 s"),
        ("names its statuses", "results_well_formed", "status: "),
    ],
)
def test_a_missing_answer_breaks_the_duty_by_name(test_broker, fault, duty, detail):
    only = "charge_answered" if duty == "results_well_formed" else duty
    with serving(test_broker, ToyService(fault)):
        report, error = check(test_broker, *FUNDED, "--timeout", "2", "--only", only)
    assert detail in report["broken"][duty]
    assert duty in error


@pytest.mark.parametrize(
    ("fault", "duty", "detail"),
    [
        ("omits the URL", "checkout_opened", "no paymentUrl"),
        ("opens a page for each repeat", "duplicate_answered_alike", "at another paymentUrl"),
        ("opens after a void", "no_checkout_after_void", "was awaiting buyer"),
        ("refunds on expiry", "expiry_keeps_payment", "was refunded"),
        ("hears of no payment", "payment_reported", "no result 0"),
        ("leaves a voided page open", "no_money_kept_after_void", "no refund"),
    ],
)
def test_a_faulty_hosted_checkout_breaks_the_duty_by_name(test_broker, tmp_path, fault, duty, detail):
    pay = """sh -c 'touch "${0#file://}"'"""
    with serving(test_broker, ToyCheckout(tmp_path, fault)):
        report, error = check(test_broker, "--user", "alice", "--timeout", "2", "--pay-with", pay, "--only", duty)
    assert detail in report["broken"][duty]
    assert error == f"Broken duties: {duty}"


def test_the_built_in_card_payments_pass(system):
    shop = system(roles=["payments"], cards=True, provider_poll_seconds=0.3)
    pay = "curl --silent --fail --noproxy 127.0.0.1 --request POST"
    report, error = check(shop, "--user", "alice", "--amount", "1.00", "--currency", "usd", "--pay-with", pay, *PATIENT)
    assert (report["broken"], report["skipped"], error, len(report["ok"])) == ({}, {}, None, 20)
    assert shop.stripe.account.held() == {}


def test_with_a_service_that_knows_no_partial_refunds_no_money_moves_and_the_status_says_why(system):
    shop = system(roles=["web", "outbox", "orders", "beat"], payments_database_url="")
    shop.put_item(price="10.00")
    with serving(shop, ToyService()) as service:
        order_sn = shop.wait_for_status(shop.place("alice")["orderSn"], "paid")["orderSn"]
        adjustments = f"/api/orders/{order_sn}/adjustments"
        assert shop.api.post(adjustments, json={"refund": "2.50"}, headers={"Idempotency-Key": "k"}).status_code == 202
        wait_until(lambda: shop.depth(topology.REFUND.queue))
        assert "no payment service makes partial refunds" in shop.seckill("status", check=False).stdout
        assert [each["refundStatus"] for each in shop.api.get(adjustments).json()["items"]] == ["pending"]
        assert (service.balance, shop.order(order_sn)["netAmount"]) == (0, "10.00")

        assert shop.api.post(f"/api/orders/{order_sn}/refund", json={}).status_code == 202
        assert (shop.wait_for_status(order_sn, "refunded")["netAmount"], service.balance) == ("0.00", 10)
    shop.assert_balanced()


def test_with_no_service_it_exits_1_and_needs_no_database_or_secret(test_broker):
    unset = dict.fromkeys(test_broker.env, "")
    url = test_broker.env["SECKILL_BROKER_URL"]
    done = test_broker.seckill("check_payments", "--broker", url, *FUNDED, "--timeout", "0.2", env=unset, check=False)
    assert done.returncode == 1
    assert "nothing consumes order.pay.queue" in done.stdout, done.stderr
    assert done.stderr.strip().endswith("Broken duties: charge_answered")


@pytest.mark.parametrize("url", ["", "localhost", "amqp://", "redis://localhost"])
def test_it_has_no_default_broker(url):
    with pytest.raises(CommandError, match="--broker: must be amqp://"):
        call_command("check_payments", "--broker", url, *FUNDED)


def test_it_refuses_a_broker_whose_results_someone_consumes(test_broker):
    with test_broker.channel() as channel:
        channel.basic_consume(topology.RESULT.queue)
        wait_until(lambda: consumers(test_broker, topology.RESULT))
        _, error = check(test_broker, *FUNDED)
    assert "something else consumes pay.result.queue" in error
    assert test_broker.depth(topology.PAY.queue) == 0


def test_it_leaves_a_real_orders_result_in_the_queue(test_broker):
    result = {"orderSn": str(uuid.uuid4()), "status": 0}
    test_broker.publish(topology.RESULT.queue, result)
    _, error = check(test_broker, *FUNDED)
    assert "holds results of other orders" in error
    [body] = wait_until(lambda: test_broker.take(topology.RESULT.queue))
    assert json.loads(body) == result
    assert test_broker.depth(topology.PAY.queue) == 0


def test_the_built_in_payments_worker_passes(system):
    shop = system(roles=["web", "payments"])
    shop.top_up("alice", "10.00")
    assert_passes(shop)
    assert shop.balance("alice") == "10.00"
    assert check(shop, *FUNDED, *PATIENT, "--only", "paid_outside_moves_no_money")[1] is None
    assert shop.balance("alice") == "9.99"


class NodeExample:
    def __init__(self, folder, namespace):
        self.folder = folder
        self.env = {
            **os.environ,
            "DATABASE_URL": namespace.servers.environment(namespace.name)["SECKILL_PAYMENTS_DATABASE_URL"],
            "BROKER_URL": namespace.env["SECKILL_BROKER_URL"],
        }

    def top_up(self, user_id, amount):
        """Returns the new balance."""
        command = ["node", "top-up.js", user_id, amount]
        return subprocess.check_output(command, cwd=self.folder, env=self.env, text=True).strip()

    @contextmanager
    def running(self):
        with subprocess.Popen(
            ["node", "service.js"], cwd=self.folder, env=self.env, stdout=subprocess.PIPE, text=True
        ) as process:
            try:
                assert process.stdout.readline() == "ready\n"
                yield process
            finally:
                process.kill()


@pytest.fixture(scope="module")
def installed_example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("node") / "example"
    shutil.copytree(EXAMPLE, folder, ignore=shutil.ignore_patterns("node_modules"))
    subprocess.run(["npm", "ci"], cwd=folder, check=True)
    return folder


@pytest.mark.long
def test_two_instances_of_the_node_example_pass(test_broker, installed_example):
    example = NodeExample(installed_example, test_broker)
    example.top_up("alice", "10.00")
    with example.running(), example.running():
        assert_passes(test_broker)
        assert check(test_broker, *FUNDED, *PATIENT, "--only", "paid_outside_moves_no_money")[1] is None
    assert example.top_up("alice", "0") == "9.99"


@pytest.mark.long
def test_the_node_example_keeps_a_bad_record_and_answers_its_neighbour(test_broker, installed_example):
    good = {"orderSn": str(uuid.uuid4()), "userId": 7, "amount": 1.5}
    example = NodeExample(installed_example, test_broker)
    example.top_up("7", "1.50")
    with example.running():
        test_broker.publish(topology.PAY.queue, [None, {**good, "userId": "a\0"}, good])
        [body] = wait_until(lambda: test_broker.take(topology.RESULT.queue))
    assert json.loads(body).items() >= {"orderSn": good["orderSn"], "status": 0, "attempt": 1}.items()
    assert test_broker.sql("payments", "SELECT 1 FROM dead_letters WHERE cause LIKE '%record 2: userId%'")


@pytest.mark.long
def test_the_node_example_keeps_a_request_whose_result_has_nowhere_to_go(test_broker, installed_example):
    request = {"orderSn": str(uuid.uuid4()), "userId": "carol", "amount": "1.00"}
    example = NodeExample(installed_example, test_broker)
    example.top_up("carol", "5.00")
    with test_broker.channel() as channel, ExitStack() as unbound:
        channel.queue_unbind(topology.RESULT.queue, topology.RESULT.exchange, topology.RESULT.key)
        unbound.callback(declare_queues, test_broker)
        with example.running() as process:
            test_broker.publish(topology.PAY.queue, request)
            assert process.wait(timeout=60) == 1
    with example.running():
        [body] = wait_until(lambda: test_broker.take(topology.RESULT.queue))
    assert json.loads(body)["status"] == 0
    assert example.top_up("carol", "0") == "4.00"


@pytest.mark.long
def test_a_sale_settles_through_the_node_example(system, installed_example):
    shop = system(roles=["web", "outbox", "orders", "beat"], close_delay_seconds=600, payments_database_url="")
    example = NodeExample(installed_example, shop)
    shop.put_item(price="10.00", stock=10)
    for user_id in ("keeps", "returns", "cancels"):
        example.top_up(user_id, "25.00")
    example.top_up("short", "9.99")

    def act(order_sn, action, **body):
        assert shop.api.post(f"/api/orders/{order_sn}/{action}", json=body).status_code == 202

    # Cancelled while the service is down, so that its charge and its reversal race.
    cancelled = shop.place("cancels")["orderSn"]
    act(cancelled, "cancel")
    with example.running():
        kept, returned, short, unknown = (
            shop.place(user_id)["orderSn"] for user_id in ("keeps", "returns", "short", "unknown")
        )
        assert shop.wait_for_status(kept, "paid")["paymentRef"]

        shop.wait_for_status(returned, "paid")
        adjustments = f"/api/orders/{returned}/adjustments"
        assert shop.api.post(adjustments, json={"refund": "2.50"}, headers={"Idempotency-Key": "k"}).status_code == 202
        wait_until(lambda: shop.order(returned)["netAmount"] == "7.50")
        act(returned, "refund", restock=True)
        shop.wait_for_status(returned, "refunded")

        assert shop.wait_for_status(short, "pay_failed")["failureReason"] == "insufficient_balance"
        example.top_up("short", "0.01")
        act(short, "pay")
        shop.wait_for_status(short, "paid")

        assert shop.wait_for_status(unknown, "pay_failed")["failureReason"] == "user_not_found"
        act(unknown, "cancel")
        shop.wait_for_status(unknown, "closed")
        wait_until(lambda: shop.order(cancelled)["status"] in ("closed", "refunded"))

    assert shop.item().items() >= {"stock": 8, "frozenStock": 0, "sold": 2}.items()
    shop.assert_balanced()
    balances = dict(shop.sql("payments", "SELECT user_id, balance::text FROM accounts"))
    assert balances == {"keeps": "15.00", "returns": "25.00", "cancels": "25.00", "short": "0.00"}
