"""The product's roles, each a real process."""

import http.client
import json
import os
import subprocess
import time
from collections.abc import Iterable, Mapping, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import Any, Self

import amqp
import kombu

from sandbox.embedded.errors import LaunchError
from sandbox.embedded.ports import LOOPBACK, free_port
from sandbox.embedded.process import STOP_SECONDS, Process, python_environment
from sandbox.running import roles as commands
from sandbox.running.roles import ALL_ROLES, SECKILL, WORKER_QUEUES


class Stack:
    """Runs `roles` with the settings in `env` inside a `with` block. No other SECKILL_ variable reaches them.

    `stack["orders"]` is a role's first `Process`; later instances are "orders-2" and so on. The processes run
    in `log_dir` unless `cwd` is given, so that they read no stray `.env`.
    """

    process_class = Process

    def __init__(
        self,
        env: Mapping[str, str],
        log_dir: Path,
        *,
        roles: Iterable[str] = ALL_ROLES,
        port: int | None = None,
        web_workers: int = 1,
        role_env: Mapping[str, Mapping[str, str]] | None = None,
        cwd: Path | None = None,
    ) -> None:
        self.env = dict(env)
        self.log_dir = log_dir
        self.cwd = cwd or log_dir
        self.port = port or free_port()
        self.processes: dict[str, Process] = {}
        self._web_workers = web_workers
        self._role_env = role_env or {}
        self._role_of: dict[str, str] = {}
        self._port_of: dict[str, int] = {}
        log_dir.mkdir(parents=True, exist_ok=True)
        for role in roles:
            self.add(role, start=False)

    @property
    def url(self) -> str:
        return f"http://{LOOPBACK}:{self.port}"

    @property
    def urls(self) -> list[str]:
        """The address of every web instance."""
        return [f"http://{LOOPBACK}:{port}" for port in self._port_of.values()]

    @property
    def service_key(self) -> str:
        return self.env["SECKILL_SERVICE_KEY"].split(",")[0].strip()

    def __getitem__(self, name: str) -> Process:
        return self.processes[name]

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.kill()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def instances(self, role: str) -> list[Process]:
        return [process for name, process in self.processes.items() if self._role_of[name] == role]

    def add(self, role: str, *, env: Mapping[str, str] | None = None, start: bool = True) -> Process:
        """One more instance of a role. A further web instance gets a port of its own."""
        earlier = len(self.instances(role))
        name = f"{role}-{earlier + 1}" if earlier else role
        if role == "web":
            self._port_of[name] = free_port() if earlier else self.port
            command = commands.web_command(self._port_of[name], self._web_workers)
        elif role == "beat":
            command = commands.beat_command()
        else:
            command = commands.worker_command(role, f"{name}.{self.port}")
        process = self.program(name, command, {**self._role_env.get(role, {}), **(env or {})})
        self.processes[name] = process
        self._role_of[name] = role
        if start:
            process.start()
        return process

    def program(self, name: str, command: Sequence[str], env: Mapping[str, str] | None = None) -> Process:
        """Any program, not yet started, with this stack's settings. The caller stops it."""
        full_env = {**self.environment(), **(env or {})}
        return self.process_class(name, command, env=full_env, log=self.log_dir / f"{name}.log", cwd=self.cwd)

    def environment(self) -> dict[str, str]:
        return {**python_environment(), "DJANGO_SETTINGS_MODULE": "seckill_project.settings", **self.env}

    def setup(self) -> None:
        self.program("setup", [*SECKILL, "setup"]).run()

    def audit(self) -> dict[str, Any]:
        """The report of `seckill audit --json`, balanced or not."""
        command = [*SECKILL, "audit", "--json"]
        done = subprocess.run(command, env=self.environment(), cwd=self.cwd, capture_output=True, text=True)
        if not done.stdout:
            raise LaunchError(f"The audit failed: {done.stderr.strip().rpartition(os.linesep)[2]}")
        return dict(json.loads(done.stdout))

    def start(self) -> None:
        """Start whatever is not running, and wait until all is ready."""
        for process in self.processes.values():
            process.start()
        self.wait_ready()

    def wait_ready(self) -> None:
        """Until each web instance answers and each worker consumes. Passes over those stopped on purpose."""
        for name, process in self.processes.items():
            role = self._role_of[name]
            if not (process.running or process.died):
                continue
            if role == "web":
                process.wait_until(partial(_is_healthy, self._port_of[name]))
            elif role in WORKER_QUEUES:
                process.wait_until(partial(self._is_consuming, role))
        for process in self.processes.values():
            if process.died:
                raise process.failure("did not start")

    def stop(self) -> None:
        """SIGTERM to all at once, and SIGKILL to those that overstay."""
        deadline = time.monotonic() + STOP_SECONDS
        try:
            for process in self.processes.values():
                process.ask_to_stop()
            for process in self.processes.values():
                process.stop(max(0, deadline - time.monotonic()))
        finally:
            self.kill()

    def kill(self) -> None:
        with ExitStack() as each:
            for process in self.processes.values():
                each.callback(process.kill)

    def _is_consuming(self, role: str) -> bool:
        instances = self.instances(role)
        for process in instances:
            if process.died:
                raise process.failure("did not start")
        expected = sum(process.running for process in instances)
        try:
            with kombu.Connection(self.env["SECKILL_BROKER_URL"], connect_timeout=5) as broker:
                channel = broker.ensure_connection(max_retries=0).channel()
                queues = (channel.queue_declare(queue, passive=True) for queue in WORKER_QUEUES[role])
                if all(queue.consumer_count >= expected for queue in queues):
                    return True
        except (OSError, amqp.AMQPError, kombu.exceptions.OperationalError):
            pass
        time.sleep(0.2)  # Each look costs a connection, and CPU that the starting workers need.
        return False


def _is_healthy(port: int) -> bool:
    try:
        with closing(http.client.HTTPConnection(LOOPBACK, port, timeout=5)) as web:
            web.request("GET", "/healthz")
            return web.getresponse().status == 200
    except (OSError, http.client.HTTPException):
        return False
