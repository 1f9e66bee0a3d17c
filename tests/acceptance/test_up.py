import json
import os
import re
import signal
import socket
import subprocess
from contextlib import suppress

import httpx
import psutil
import pytest

from common.outbound.discovery import running_environment
from sandbox.embedded.ports import free_port
from tests.harness import wait_until

READY = "Press Ctrl-C"


def assert_one_line_failure(done, cause):
    assert done.returncode == 1
    assert len(done.stderr.splitlines()) == 1, done.stderr
    assert cause in done.stderr


def run_printed_commands(greeting):
    lines = re.findall(r"^  ((?:KEY=|curl ).*)$", greeting, re.MULTILINE)
    script = "; echo; ".join(lines)
    printed = subprocess.run(["sh", "-ec", script], capture_output=True, text=True, check=True).stdout
    return json.loads(printed.splitlines()[-1])


def logs_in(url, greeting):
    username, password = re.search(r"Login +(\S+) / (\S+)", greeting).groups()
    with httpx.Client(base_url=url) as browser:
        token = browser.get("/admin/login/").cookies["csrftoken"]
        form = {"username": username, "password": password, "csrfmiddlewaretoken": token}
        browser.post("/admin/login/?next=/admin/", data=form)
        return browser.get("/admin/").status_code == 200


def beats(up):
    with suppress(psutil.NoSuchProcess):  # A child may end while it is being looked at.
        return [child for child in psutil.Process(up.pid).children() if child.cmdline()[-1:] == ["beat"]]
    return []


def test_a_first_session_with_up_and_a_second_terminal(terminal):
    port = free_port()
    up = terminal.start("up", "--port", port, until=READY)
    url = f"http://127.0.0.1:{port}"

    order = run_printed_commands(up.output())
    key = {"Authorization": f"Bearer {running_environment(terminal.home)['SECKILL_SERVICE_KEY']}"}
    wait_until(lambda: httpx.get(f"{url}/api/orders/{order['orderSn']}", headers=key).json()["paidAt"])
    assert logs_in(url, up.output())

    sockets = [connection for child in up.children() for connection in child.net_connections()]
    assert {each.laddr.ip for each in sockets if each.status == "LISTEN"} <= {"127.0.0.1", "::1"}

    assert json.loads(terminal.run("audit", "--json").stdout)["totals"]["orders"]["paid"] == 1
    assert_one_line_failure(terminal.run("up", "--port", free_port()), "Another seckill command")

    [web] = [child for child in psutil.Process(up.pid).children() if "serve" in child.cmdline()]
    assert web.cmdline()[-2:] == ["--workers", str(min(len(os.sched_getaffinity(0)), 4))]

    [beat] = beats(up)
    beat.kill()
    wait_until(lambda: [successor for successor in beats(up) if successor != beat])

    up.send_signal(signal.SIGINT)
    wait_until(lambda: not up.running)
    assert up.stop() == 0
    assert "Traceback" not in up.output()
    wait_until(lambda: not terminal.leftovers())
    assert running_environment(terminal.home) == {}

    # With no `up`, the command starts the same servers itself and finds the order still there.
    assert json.loads(terminal.run("audit", "--json").stdout)["totals"]["orders"]["paid"] == 1
    assert terminal.leftovers() == []


def test_up_uses_the_servers_it_is_given_makes_no_login_there_and_keeps_their_key_off_the_screen(terminal, system):
    given = system(roles=[])
    up = terminal.start("up", "--port", given.stack.port, env=given.env, until=READY)

    given.put_item()
    given.top_up("ann", "10.00")
    given.wait_for_status(given.place("ann")["orderSn"], "paid")
    assert not (terminal.home / "postgres").exists()
    assert given.service_key not in up.output()
    assert given.sql("orders", "SELECT username FROM auth_user") == []
    assert "seckill createsuperuser" in up.output()

    up.send_signal(signal.SIGKILL)
    wait_until(lambda: not terminal.leftovers())
    assert running_environment(terminal.home) == {}


def test_sigterm_during_the_start_leaves_no_process(terminal):
    up = terminal.start("up", "--port", free_port(), until="Starting PostgreSQL")
    wait_until((terminal.home / "postgres/data/postmaster.pid").exists)
    started = up.children()

    assert up.stop() != 0
    assert "Traceback" not in up.output()
    wait_until(lambda: not terminal.leftovers() and not any(child.is_running() for child in started))


def test_a_failed_start_names_its_cause_and_leaves_no_process(terminal):
    (terminal.home / "postgres/data").mkdir(parents=True)

    assert_one_line_failure(terminal.run("up", "--port", free_port()), "PostgreSQL (postgres) did not start")
    assert terminal.leftovers() == []


def test_a_busy_port_is_refused_before_anything_starts(terminal):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        assert_one_line_failure(terminal.run("up", "--port", taken.getsockname()[1]), "--port")
    assert not (terminal.home / "postgres").exists()


def test_an_unreachable_database_is_told_in_one_line(terminal, servers):
    closed = f"postgresql://orders:secret@127.0.0.1:{free_port()}/orders"
    done = terminal.run("setup", env={**servers.env, "SECKILL_ORDERS_DATABASE_URL": closed})

    assert_one_line_failure(done, "database")
    assert "secret" not in done.stderr


@pytest.mark.long
def test_up_with_cards_keeps_a_checkout_over_a_restart_and_can_leave_payments_out(terminal):
    def order_now():
        key = {"Authorization": f"Bearer {running_environment(terminal.home)['SECKILL_SERVICE_KEY']}"}
        return httpx.get(f"http://127.0.0.1:{port}/api/orders/{order['orderSn']}", headers=key).json()

    port = free_port()
    up = terminal.start("up", "--cards", "--without", "payments", "--port", port, until=READY)
    [order] = run_printed_commands(up.output())["items"]
    assert (order["status"], order["currency"]) == ("pending", "USD")
    assert "amqp://" in up.output()
    up.stop()

    up = terminal.start("up", "--cards", "--port", port, until=READY)
    url = wait_until(lambda: order_now()["paymentUrl"])
    up.stop()

    up = terminal.start("up", "--cards", "--port", port, until=READY)
    assert httpx.post(url).status_code == 303
    wait_until(lambda: order_now()["status"] == "paid")
    assert "1. Differences: 0." in terminal.run("reconcile").stdout
    refused = terminal.run("setup", env={"SECKILL_CURRENCY": "EUR"})
    [which_servers, cause] = refused.stderr.splitlines()
    assert refused.returncode == 1
    assert "uses the embedded servers" in which_servers
    assert "currency cannot change" in cause
