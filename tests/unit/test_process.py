import os
import signal
import sys
from contextlib import closing

from sandbox.embedded.process import Process
from tests.harness import wait_until


class Sleeper(Process):
    def __init__(self, folder, name):
        super().__init__(name, [sys.executable, "-c", "import time; time.sleep(60)"], env={}, log=folder / name)
        self.start()

    def close(self):
        self.kill()


def test_a_death_by_signal_is_named(tmp_path):
    with closing(Sleeper(tmp_path, "sleeper")) as process:
        os.kill(process.pid, signal.SIGKILL)
        wait_until(lambda: process.died)
        assert "signal 9" in str(process.failure("ended"))


def test_killing_an_ended_process_spares_the_new_owner_of_its_id(tmp_path):
    with closing(Sleeper(tmp_path, "ended")) as ended, closing(Sleeper(tmp_path, "owner")) as owner:
        ended.send_signal(signal.SIGKILL)
        wait_until(lambda: ended.died)
        ended._child.pid = owner.pid  # The kernel does this once process ids wrap around.
        ended.kill()
        assert owner.stop() == -signal.SIGTERM
