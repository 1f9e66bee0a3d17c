"""Keeps a system running until its user stops it."""

import signal
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import NoReturn

from sandbox.embedded.broker import Broker
from sandbox.embedded.errors import LaunchError
from sandbox.embedded.postgres import Postgres
from sandbox.embedded.process import Process
from sandbox.embedded.servers import Servers
from sandbox.running.stack import Stack

LOOK_SECONDS = 0.25
LONGEST_PAUSE_SECONDS = 30.0
HEALTHY_SECONDS = 60.0  # A process that lasted this long is started again at once.


def interrupt_on_signals() -> None:
    """Make SIGTERM and a closed terminal raise KeyboardInterrupt, so that they stop things as Ctrl-C does."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # As `nohup` leaves it.
        signal.signal(signal.SIGHUP, signal.default_int_handler)


@dataclass
class _Supervised:
    target: Process | Postgres | Broker
    pause: float = 0.0
    started: float = 0.0
    due: float | None = None

    def restart_if_dead(self, report: Callable[[str], None]) -> None:
        process = self.target if isinstance(self.target, Process) else self.target.process
        now = time.monotonic()
        if process is None or process.running:
            return
        if self.due is None:
            lasted = now - self.started >= HEALTHY_SECONDS
            self.pause = 0.0 if lasted else min(max(1.0, self.pause * 2), LONGEST_PAUSE_SECONDS)
            self.due = now + self.pause
            report(f"{process.name} ended, and will be started again (log: {process.log})")
        if now >= self.due:
            self.started, self.due = now, None
            try:
                self.target.start()
            except LaunchError as error:
                report(str(error))


def keep_running(stack: Stack, servers: Servers | None, report: Callable[[str], None]) -> NoReturn:
    """Start again whatever dies, more slowly each time it does. Ends only by an exception."""
    supervised = [_Supervised(process) for process in stack.processes.values()]
    if servers is not None:
        supervised += [_Supervised(servers.postgres), _Supervised(servers.broker)]
    while True:
        time.sleep(LOOK_SECONDS)
        for each in supervised:
            each.restart_if_dead(report)
