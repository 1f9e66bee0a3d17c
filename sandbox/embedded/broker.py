"""One private RabbitMQ node."""

import json
import os
import shutil
import socket
import subprocess
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from pathlib import Path

import amqp

from sandbox.embedded.errors import LaunchError
from sandbox.embedded.ports import LOOPBACK
from sandbox.embedded.process import Process

USER = "seckill"
COMMAND_SECONDS = 120

# For every Erlang VM, the command-line tools included: none starts an epmd daemon that would stay behind,
# none listens beyond loopback, and none spins on a core that the sale needs.
ERLANG_FLAGS = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"
# Later releases refuse these, so nothing may come to rely on them. RabbitMQ 3.12 and older lack the keys.
STRICT_SETTINGS = {
    "deprecated_features.permit.global_qos": "false",
    "deprecated_features.permit.transient_nonexcl_queues": "false",
}


class PortMapper:
    """Erlang's name service, epmd. The nodes of a cluster share one."""

    def __init__(self, programs: Path, *, port: int, log: Path) -> None:
        self.port = port
        self._process = Process(
            "epmd", ["epmd", "-address", LOOPBACK, "-port", str(port)], env={"PATH": _path(programs)}, log=log
        )

    def start(self) -> None:
        self._process.start()
        self._process.wait_until(self._listens)

    def stop(self) -> None:
        self._process.kill()

    def _listens(self) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((LOOPBACK, self.port)) == 0


@dataclass(eq=False, repr=False)
class Broker:
    """Runs the programs in `programs` on data kept in `folder`. `settings` are lines of rabbitmq.conf.

    Nodes can form a cluster if they share `mapper` and `cookie`, and differ in `name`.
    """

    programs: Path
    folder: Path
    _: KW_ONLY
    port: int
    distribution_port: int
    mapper: PortMapper
    password: str
    cookie: str
    log: Path
    name: str = "seckill"
    settings: Mapping[str, str] = field(default_factory=STRICT_SETTINGS.copy)

    def __post_init__(self) -> None:
        programs, folder = self.programs, self.folder
        self.node = f"{self.name}@localhost"
        self.settings = dict(self.settings)  # A copy, which may be changed before the start.
        self.vhosts = {"seckill"}
        self._env = {
            "PATH": _path(programs),
            "HOME": str(folder),
            "LANG": "C.UTF-8",
            "ERL_AFLAGS": ERLANG_FLAGS,
            "ERL_EPMD_PORT": str(self.mapper.port),
            "ERL_CRASH_DUMP_SECONDS": "0",
            "RABBITMQ_NODENAME": self.node,
            "RABBITMQ_DIST_PORT": str(self.distribution_port),
            "RABBITMQ_CONF_ENV_FILE": str(folder / "rabbitmq-env.conf"),
            "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(folder / "data"),
            "RABBITMQ_LOG_BASE": str(folder),
            "RABBITMQ_LOGS": "-",
        }
        # ALLOW_INPUT makes the start script exec the VM, so that signals reach it and not a shell.
        env = {**self._env, "RABBITMQ_ALLOW_INPUT": "1"}
        command = [str(programs / "rabbitmq-server"), "-noinput"]
        self.process = Process("RabbitMQ", command, env=env, log=self.log, cwd=folder)

    def url(self, vhost: str = "seckill") -> str:
        return f"amqp://{USER}:{self.password}@{LOOPBACK}:{self.port}/{vhost}"

    def start(self, *, wait: bool = True) -> None:
        if not self.process.running:
            self._write_configuration()
            self.mapper.start()
            self.process.start()
        if wait:
            self.process.wait_until(self._accepts_connections)

    def stop(self) -> None:
        self.process.stop()

    def kill(self) -> None:
        self.process.kill()

    def wipe(self) -> None:
        """Come back with no queue, exchange or message, but with the same user and virtual hosts."""
        self.kill()
        shutil.rmtree(self.folder / "data")
        self.start()

    def add_vhost(self, name: str) -> None:
        vhost, user, everything = _binary(name), _binary(USER), _binary(".*")
        self._evaluate(
            f"ok = rabbit_vhost:add({vhost}, {user}), rabbit_auth_backend_internal:set_permissions("
            f"{user}, {vhost}, {everything}, {everything}, {everything}, {user})."
        )
        self.vhosts.add(name)

    def delete_vhost(self, name: str) -> None:
        self.vhosts.discard(name)
        self._evaluate(f"rabbit_vhost:delete({_binary(name)}, {_binary(USER)}).")

    def _evaluate(self, expression: str) -> None:
        # erl_call answers in milliseconds, where rabbitmqctl first boots a VM of its own.
        erl = Path(shutil.which("erl", path=self._env["PATH"]) or "erl").resolve()
        address = f"{LOOPBACK}:{self.distribution_port}"
        answer = self._run([str(erl.with_name("erl_call")), "-R", "-address", address, "-e"], expression)
        if answer.replace(" ", "").strip() != "{ok,ok}":
            raise LaunchError(f"RabbitMQ refused a change of virtual hosts: {' '.join(answer.split())}")

    def _run(self, command: list[str], stdin: str = "") -> str:
        done = subprocess.run(
            command,
            input=stdin + "\n",
            env=self._env,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=COMMAND_SECONDS,
        )
        if done.returncode:
            cause = " ".join((done.stderr or done.stdout).split())[:400]
            raise LaunchError(f"{Path(command[0]).name} failed: {cause}")
        return done.stdout

    def _write_configuration(self) -> None:
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        # Loaded before the port opens, so clients of a wiped node are never refused. Keeps `guest` out too.
        definitions = {
            "users": [{"name": USER, "password": self.password, "tags": "administrator"}],
            "vhosts": [{"name": vhost} for vhost in self.vhosts],
            "permissions": [
                {"user": USER, "vhost": vhost, "configure": ".*", "write": ".*", "read": ".*"} for vhost in self.vhosts
            ],
        }
        settings = {
            "listeners.tcp.1": f"{LOOPBACK}:{self.port}",
            "distribution.listener.interface": LOOPBACK,
            "load_definitions": str(self.folder / "definitions.json"),
            "log.connection.level": "warning",
            **self.settings,
        }
        files = {
            ".erlang.cookie": self.cookie,
            "enabled_plugins": "[].\n",
            "definitions.json": json.dumps(definitions),
            "rabbitmq.conf": "".join(f"{key} = {value}\n" for key, value in settings.items()),
        }
        for name, content in files.items():
            (self.folder / name).touch(mode=0o600)
            (self.folder / name).write_text(content)

    def _accepts_connections(self) -> bool:
        try:
            with amqp.Connection(
                f"{LOOPBACK}:{self.port}",
                userid=USER,
                password=self.password,
                virtual_host="seckill",
                connect_timeout=5,
                read_timeout=5,
            ):
                return True
        except (OSError, amqp.AMQPError):
            return False


def _path(programs: Path) -> str:
    return os.pathsep.join([str(programs), os.environ.get("PATH", os.defpath)])


def _binary(text: str) -> str:
    """An Erlang binary, spelled in numbers so that no character needs escaping."""
    return f"<<{','.join(map(str, text.encode()))}>>"
