"""Each role with only its own credentials, and a rehearsal against the result."""

import json
import re
import signal
import socket

import httpx
import pytest

from sandbox.running.roles import SECKILL, beat_command, worker_command
from tests.deployment.support import BROKER_URL, ORDERS_URL, PAYMENTS_URL, hold_small_sale
from tests.harness import forking, wait_until

NO_KEYS = {"SECKILL_SECRET_KEY": "", "SECKILL_SERVICE_KEY": ""}
ORDERS_ONLY = NO_KEYS | {PAYMENTS_URL: ""}
NO_SERVERS = {ORDERS_URL: "", PAYMENTS_URL: "", BROKER_URL: ""}


@pytest.fixture(scope="module")
def sale(module_system):
    """Its first web instance has both databases. The second has the orders database and not even a broker."""
    own = dict.fromkeys(("outbox", "orders", "beat"), ORDERS_ONLY) | {"payments": NO_KEYS | {ORDERS_URL: ""}}
    system = module_system(role_env=own, close_delay_seconds=1)
    system.stack.add("web", env={PAYMENTS_URL: "", BROKER_URL: ""})
    system.stack.wait_ready()
    return system


@pytest.fixture
def intake(sale):
    with httpx.Client(base_url=sale.stack.urls[1], headers=sale.api.headers, timeout=60, trust_env=False) as client:
        yield client


@pytest.fixture
def dead_port():
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        yield unheard.getsockname()[1]


def test_a_sale_settles_while_no_worker_has_the_other_services_database(sale):
    hold_small_sale(sale)


def test_a_web_process_with_only_the_orders_database_takes_orders(sale, intake):
    sale.put_item(2)
    sale.top_up("bob", "10.00")
    answer = intake.post("/api/orders", json={"goodsId": 2, "userId": "bob"})
    assert answer.status_code == 202
    sale.wait_for_status(answer.json()["orderSn"], "paid")


def test_user_routes_name_the_database_they_cannot_see(intake):
    for answer in intake.get("/api/users/bob"), intake.post("/api/users/bob/top-ups", json={"amount": "1.00"}):
        assert (answer.status_code, answer.json()["code"]) == (503, "unavailable")
        assert PAYMENTS_URL in answer.json()["detail"]


@pytest.mark.parametrize(("unset", "seen"), [(PAYMENTS_URL, "units:"), (ORDERS_URL, "money:")])
def test_the_audit_names_what_it_could_not_check(sale, unset, seen):
    report = sale.seckill("audit", env={unset: ""}).stdout
    assert seen in report
    assert re.search(f"Not checked: .*{unset} is not set", report)
    assert "The audit balances." not in report


def test_status_and_trace_say_that_they_cannot_see_payments(sale):
    sale.put_item(3)
    order_sn = sale.place("nobody", 3)["orderSn"]
    sale.wait_for_status(order_sn, "closed")
    assert re.search("Not checked: .*payments", sale.seckill("status", env=ORDERS_ONLY).stdout)
    assert f"{PAYMENTS_URL} is not set" in sale.seckill("trace", order_sn, env=ORDERS_ONLY).stdout


def test_the_audit_fails_if_a_database_it_was_given_is_down(sale, dead_port):
    done = sale.seckill("audit", env={PAYMENTS_URL: f"postgresql://a:b@127.0.0.1:{dead_port}/gone"}, check=False)
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(f"The database is unavailable: .*port {dead_port}.*\n", done.stderr)


@pytest.mark.parametrize(
    ("command", "unset"),
    [
        (worker_command("payments", "lacking"), PAYMENTS_URL),
        (beat_command(), BROKER_URL),
        ([*SECKILL, "serve"], "SECKILL_SERVICE_KEY"),
    ],
    ids=["worker", "beat", "web"],
)
def test_a_role_that_lacks_a_credential_names_it_and_does_not_start(sale, command, unset):
    env = sale.stack.environment() | {unset: ""}
    done = forking.run(command, env=env, cwd=sale.folder)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].endswith(f"needs {unset} to be set.")


def rehearse(sale, *arguments, url=None, **env):
    return sale.seckill("rehearse", "--url", url or sale.url, *arguments, env=NO_SERVERS | env, check=False)


def is_off_sale(item):
    return item["paused"] and item["stock"] == 0


def test_a_rehearsal_needs_no_database_and_reports_what_the_databases_hold(sale):
    others = sale.sql("orders", "SELECT * FROM goods ORDER BY id")
    done = rehearse(sale, "--orders", 60, "--units", 40, "--buyers", 7, "--json")
    assert done.returncode == 0, done.stderr
    report = json.loads(done.stdout)
    assert (report["answers"], report["orders"]) == ({"accepted": 40, "sold_out": 20}, {"paid": 40})
    assert 0 < report["acceptedToPaidMs"]["p50"] <= report["acceptedToPaidMs"]["max"]
    assert report["answersPerSecond"] > 0
    item = sale.item(report["goodsId"])
    assert (item["name"], item["sold"], is_off_sale(item)) == (report["name"], 40, True)
    buyers = sale.sql("orders", "SELECT user_id FROM orders WHERE goods_id = %s", [item["id"]])
    assert all(re.fullmatch(r"rehearsal-[0-9a-f]{16}-[1-7]", buyer) for (buyer,) in buyers)
    assert sale.sql("orders", "SELECT * FROM goods WHERE id <> %s ORDER BY id", [item["id"]]) == others


def test_a_rehearsal_fails_in_bounded_time_if_nothing_is_paid(sale):
    payments = sale.stack["payments"]
    payments.send_signal(signal.SIGSTOP)
    try:
        done = rehearse(sale, "--orders", 4, "--units", 9, "--no-top-ups", "--seconds", 2)
    finally:
        payments.send_signal(signal.SIGCONT)
    assert done.returncode == 1
    assert re.search("Orders +4 pending", done.stdout)
    assert "4 orders were still pending" in done.stderr
    assert sale.item(re.search(r"Created item (\d+)", done.stderr)[1])["paused"]


def test_an_interrupted_rehearsal_takes_its_item_off_sale(sale):
    command = [*SECKILL, "rehearse", "--url", sale.url, "--orders", "500", "--rate", "10", "--buyers", "2"]
    process = sale.stack.program("rehearse", command, NO_SERVERS)
    process.start()
    try:
        process.wait_until(lambda: "Sending" in process.output())
        goods_id = re.search(r"Created item (\d+)", process.output())[1]
        wait_until(lambda: sale.item(goods_id)["sold"])
    finally:
        status = process.stop()
    assert status == 130
    assert is_off_sale(sale.item(goods_id))
    assert "Traceback" not in process.output()


def test_a_rehearsal_that_cannot_start_says_why_in_one_line(sale, dead_port):
    for done, cause in [
        (rehearse(sale, SECKILL_SERVICE_KEY="wrong" * 7), "answered 401"),
        (rehearse(sale, "--seconds", 1, url=f"http://127.0.0.1:{dead_port}"), "does not answer"),
        (rehearse(sale, url="sale.example.com"), "--url"),
    ]:
        assert done.returncode == 1
        [line] = done.stderr.splitlines()
        assert cause in line
