"""Runs the peers' projects in their own virtualenv, which is built on first use."""

import hashlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Self

import platformdirs

REQUIREMENTS = Path(__file__).with_name("requirements.txt")
PROJECTS = Path(__file__).with_name("projects")
POLL_SECONDS = 0.02


def interpreter() -> Path:
    """The peers' Python. Call it ahead of a timed section: the first call installs the requirements."""
    digest = hashlib.sha256(REQUIREMENTS.read_bytes() + sys.version.encode()).hexdigest()[:12]
    folder = platformdirs.user_cache_path("seckill") / f"peers-{digest}"
    python, complete = folder / "bin" / "python", folder / "complete"
    if not complete.exists():
        subprocess.run([sys.executable, "-m", "venv", "--clear", folder], check=True)
        pip = [str(python), "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
        subprocess.run([*pip, "--requirement", REQUIREMENTS], check=True)
        complete.touch()
    return python


class Processes:
    """The processes of one peer. They share a log, and are killed with their children on leaving."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._python = interpreter()
        self._env = {**os.environ, **env, "PYTHONPATH": str(PROJECTS)}
        self._started: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        self.folder = tempfile.TemporaryDirectory(prefix="seckill-peer-")
        self._log = Path(self.folder.name) / "log"
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._started:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self.folder.cleanup()

    def start(self, module: str, *arguments: str) -> subprocess.Popen[bytes]:
        with self._log.open("ab") as log:
            process = subprocess.Popen(
                [self._python, "-m", module, *arguments],
                env=self._env,
                cwd=self.folder.name,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._started.append(process)
        return process

    def run(self, module: str, *arguments: str) -> None:
        process = self.start(module, *arguments)
        self.wait_until(lambda: process.poll() == 0, f"{module} to finish")
        self._started.remove(process)

    def wait_until(self, condition: Callable[[], bool], what: str, seconds: float = 300) -> None:
        deadline = time.monotonic() + seconds
        while not condition():
            if any(process.poll() for process in self._started):
                raise RuntimeError(f"A process failed while waiting for {what}:\n{self.log()[-3000:]}")
            if time.monotonic() > deadline:
                raise TimeoutError(f"Waited {seconds} s for {what}:\n{self.log()[-3000:]}")
            time.sleep(POLL_SECONDS)

    def log(self) -> str:
        return self._log.read_text(errors="replace")
