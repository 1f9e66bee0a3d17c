"""A child program in a process group of its own, which never outlives its parent."""

import os
import signal
import site
import subprocess
import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import psutil

from sandbox.embedded import guardian
from sandbox.embedded.errors import LaunchError

POLL_SECONDS = 0.05
START_SECONDS = 180  # Room for crash recovery on a busy machine.
STOP_SECONDS = 30


class Process:
    """`stop_signal` asks for an orderly stop. `orphan_signal` is sent if the parent dies first."""

    def __init__(
        self,
        name: str,
        command: Sequence[str | Path],
        *,
        env: Mapping[str, str],
        log: Path,
        stop_signal: int = signal.SIGTERM,
        orphan_signal: int = signal.SIGKILL,
        **popen_options: Any,
    ) -> None:
        self.name = name
        self.command = list(command)
        self.env = dict(env)
        self.log = log
        self._stop_signal = stop_signal
        self._orphan_signal = orphan_signal
        self._popen_options = popen_options
        self._child: subprocess.Popen[bytes] | None = None
        self._asked_to_stop = False
        self._log_start = 0

    @property
    def pid(self) -> int:
        if self._child is None:
            raise LaunchError(f"{self.name} is not running.")
        return self._child.pid

    @property
    def running(self) -> bool:
        return self._child is not None and self._child.poll() is None

    @property
    def died(self) -> bool:
        """It ended, and not through `stop` or `kill`."""
        return self._child is not None and not self.running and not self._asked_to_stop

    def children(self) -> list[psutil.Process]:
        with suppress(psutil.NoSuchProcess):
            if self.running:
                return psutil.Process(self.pid).children(recursive=True)
        return []

    def start(self) -> None:
        """Launch it unless it runs already. Does not wait for it to be ready."""
        if self.running:
            return
        self.kill()  # The children of a leader that died may still hold its port.
        self.log.parent.mkdir(parents=True, exist_ok=True)
        with self.log.open("ab") as log:
            self._log_start = log.tell()
            try:
                self._child = self._launch(log)
            except OSError as error:
                raise LaunchError(f"Cannot run {self.name}: {error}") from error
        self._asked_to_stop = False
        guardian.watch(self._child.pid, self._orphan_signal)

    def _launch(self, log: IO[bytes]) -> "subprocess.Popen[bytes]":
        streams: dict[str, Any] = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
        return subprocess.Popen(self.command, env=self.env, start_new_session=True, **streams, **self._popen_options)

    def run(self, timeout: float | None = None) -> None:
        """Run it to its end, and fail if it does."""
        try:
            self.start()
            assert self._child is not None
            if self._child.wait(timeout) != 0:
                raise self.failure("failed")
        except subprocess.TimeoutExpired:
            raise self.failure(f"did not finish in {timeout:g} s") from None
        finally:
            self.kill()

    def wait_until(self, ready: Callable[[], bool], timeout: float = START_SECONDS) -> None:
        deadline = time.monotonic() + timeout
        while not ready():
            if not self.running:
                raise self.failure("did not start")
            if time.monotonic() > deadline:
                raise self.failure(f"was not ready in {timeout:g} s")
            time.sleep(POLL_SECONDS)

    def send_signal(self, number: int) -> None:
        """Signal the leader alone."""
        if self._child is not None:
            self._child.send_signal(number)

    def ask_to_stop(self, number: int | None = None) -> None:
        # Only once: a second signal tells Celery to drop the work in hand.
        if not self._asked_to_stop:
            self._asked_to_stop = True
            self.send_signal(number or self._stop_signal)

    def stop(self, timeout: float = STOP_SECONDS) -> int | None:
        """Stop it in good order, by force after `timeout`. Returns its exit status."""
        child = self._child
        if child is None:
            return None
        try:
            self.ask_to_stop()
            with suppress(subprocess.TimeoutExpired):
                child.wait(timeout)
        finally:
            self.kill()
        return child.returncode

    def kill(self) -> None:
        """SIGKILL it and all it started, and return once they are gone."""
        child = self._child
        if child is None:
            return
        self._asked_to_stop = True
        descendants = self.children()  # PostgreSQL's and Erlang's children leave the group.
        id_was_reused = child.returncode is not None and psutil.pid_exists(child.pid)
        if not id_was_reused:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(child.pid, signal.SIGKILL)
        for descendant in descendants:
            with suppress(psutil.NoSuchProcess):
                descendant.kill()
        child.wait()
        deadline = time.monotonic() + STOP_SECONDS
        while any(map(is_alive, descendants)) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS / 5)
        guardian.release(child.pid)
        self._child = None

    def restart(self) -> None:
        self.stop()
        self.start()

    def output(self) -> str:
        """What it has printed since it was last started."""
        with self.log.open("rb") as log:
            log.seek(self._log_start)
            return log.read().decode(errors="replace")

    def failure(self, what: str) -> LaunchError:
        lines = [line.strip() for line in self.output().splitlines() if line.strip()]
        causes = [
            line for line in lines if "FATAL:" in line or " CRITICAL " in line or line.startswith("ERROR:")
        ] or lines
        cause = causes[-1][:400] if causes else "it printed nothing"
        if self._child is not None and (status := self._child.poll() or 0) < 0:
            cause = f"it received signal {-status} ({signal.strsignal(-status)})"
        return LaunchError(f"{self.name} {what}: {cause} (log: {self.log})")


def is_alive(process: psutil.Process) -> bool:
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def python_environment() -> dict[str, str]:
    """This environment without Seckill's settings, in which a child Python imports this same code."""
    env = {name: value for name, value in os.environ.items() if not name.startswith("SECKILL_")}
    root = Path(__file__).resolve().parents[2]
    if root not in [Path(folder).resolve() for folder in site.getsitepackages()]:
        env["PYTHONPATH"] = os.pathsep.join(filter(None, [str(root), env.get("PYTHONPATH")]))
    return env
