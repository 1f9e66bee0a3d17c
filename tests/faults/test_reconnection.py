import os
import signal

from sandbox.embedded.process import python_environment
from tests.harness import wait_until

RAISE_ON_SIGNAL = """
import signal
signal.signal(signal.SIGUSR2, lambda *_: 1 / 0)
"""


def test_a_worker_reconnects_after_an_error_that_celery_would_die_of(system, tmp_path):
    (tmp_path / "sitecustomize.py").write_text(RAISE_ON_SIGNAL)
    path = os.pathsep.join([str(tmp_path), python_environment().get("PYTHONPATH", "")])
    running = system(roles=["payments"], role_env={"payments": {"PYTHONPATH": path}})
    worker = running.stack["payments"]

    def strike():
        if "starts again" in worker.output() or worker.died:
            return True
        worker.send_signal(signal.SIGUSR2)  # Again if it landed in a timer, where Celery only logs it.
        return False

    wait_until(strike, interval=2)
    running.publish("order.pay.queue", b"not a record")

    wait_until(lambda: worker.died or running.sql("payments", "SELECT 1 FROM dead_letter"))
    assert worker.running
