"""`seckill` commands as a user runs them: with no settings but a home folder."""

import re
from contextlib import suppress

import psutil

from sandbox.embedded.process import Process, is_alive, python_environment
from sandbox.running.roles import SECKILL
from tests.harness import forking

# Time for a drill to tell what is stuck. It waits 240 s for a buyer, and only afterwards 60 s for the rest.
DRILL_SECONDS = 540


class Terminal:
    def __init__(self, folder):
        self.folder = folder
        self.home = folder / "home"
        self.temp = folder / "temp"
        self.temp.mkdir()
        self.env = {**python_environment(), "SECKILL_HOME": str(self.home), "TMPDIR": str(self.temp)}
        self.env.pop("DJANGO_SETTINGS_MODULE", None)
        self._started = []
        self._seen = set()

    def run(self, *arguments, env=None, timeout=240):
        command = [*SECKILL, *map(str, arguments)]
        return forking.run(command, env={**self.env, **(env or {})}, cwd=self.folder, stdin="", timeout=timeout)

    def start(self, *arguments, env=None, until):
        """Leave a command running, once its output matches the pattern `until`."""
        log = self.folder / f"command-{len(self._started)}.log"
        command = [*SECKILL, *map(str, arguments)]
        process = Process("seckill", command, env={**self.env, **(env or {})}, log=log, cwd=self.folder)
        self._started.append(process)
        process.start()
        process.wait_until(lambda: re.search(until, process.output()))
        self._seen.update(process.children())
        return process

    def leftovers(self):
        """Live processes that a command had started, or that work in this terminal's folder."""
        found = set(self._seen)
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.cwd().startswith(str(self.folder)):
                    found.add(process)
        return [process for process in found if is_alive(process)]

    def close(self):
        for process in self._started:
            process.stop()
