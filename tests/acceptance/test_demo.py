import re
import signal

import pytest

from sandbox.embedded.ports import free_port
from sandbox.embedded.process import is_alive
from tests.harness import wait_until


def figure(output, label):
    return int(re.search(rf"^{label} +([\d,]+)", output, re.MULTILINE)[1].replace(",", ""))


def test_a_small_demo_balances_and_ignores_the_servers_in_its_settings(terminal):
    nowhere = f"127.0.0.1:{free_port()}"
    settings = {
        "SECKILL_ORDERS_DATABASE_URL": f"postgresql://{nowhere}/orders",
        "SECKILL_PAYMENTS_DATABASE_URL": f"postgresql://{nowhere}/payments",
        "SECKILL_BROKER_URL": f"amqp://{nowhere}/",
        "SECKILL_SECRET_KEY": "s" * 64,
        "SECKILL_SERVICE_KEY": "k" * 48,
    }
    done = terminal.run("demo", "--buyers=600", "--units=200", "--connections=20", "--close-delay=1", env=settings)

    assert done.returncode == 0, done.stdout + done.stderr
    accepted, paid, closed = (figure(done.stdout, label) for label in ("Accepted", "Paid", "Closed"))
    assert accepted - figure(done.stdout, "Served later") + figure(done.stdout, "Sold out") == 600
    assert (accepted, paid, figure(done.stdout, "Units sold")) == (paid + closed, 200, 200)
    assert closed == figure(done.stdout, "Declined") > 0
    assert 0 < figure(done.stdout, "Carts") < accepted
    for expected in ("insufficient_balance", "user_not_found", "Audit: balanced"):
        assert expected in done.stdout
    assert terminal.leftovers() == []
    assert list(terminal.temp.glob("seckill-*")) == []


@pytest.mark.long
def test_a_small_card_demo_sells_every_unit_and_balances(terminal):
    done = terminal.run("demo", "--cards", "--buyers=300", "--units=100", "--connections=20", "--close-delay=2")

    assert done.returncode == 0, done.stdout + done.stderr
    assert figure(done.stdout, "Paid") == 100
    assert f"{figure(done.stdout, 'Declined')} card_declined" in " ".join(done.stdout.split())
    assert figure(done.stdout, "Closed") > 0
    assert terminal.leftovers() == []


def test_a_killed_demo_leaves_no_process_and_no_folder(terminal):
    demo = terminal.start("demo", until="Starting throwaway")
    [log] = wait_until(lambda: list(terminal.temp.glob("seckill-*/logs/postgres.log")))
    wait_until(lambda: "ready to accept connections" in log.read_text())
    started = demo.children()  # RabbitMQ is started first, so it is among them.

    demo.send_signal(signal.SIGKILL)
    wait_until(lambda: not terminal.leftovers() and not any(map(is_alive, started)))
    assert list(terminal.temp.glob("seckill-*")) == []


def test_a_size_out_of_range_is_refused(terminal):
    done = terminal.run("demo", "--buyers", "0")

    assert done.returncode == 2
    assert "--buyers: must be a whole number from 1 to 1000000" in done.stderr
