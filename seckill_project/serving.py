"""Running an application on Granian, set up for a crowd."""

import contextlib
import multiprocessing
import os
import resource
import signal
import socket
import threading

from django.core.management import CommandError
from granian import Granian
from granian.constants import HTTPModes, Interfaces, Loops
from granian.http import HTTP1Settings
from granian.log import LogLevels

from common import limits

MAX_CONNECTIONS = 60_000  # Per process. Every buyer who holds a `wait` has one.


def serve(
    target: str,
    host: str,
    port: int,
    workers: int,
    interface: Interfaces = Interfaces.RSGI,
    idle_seconds: float = limits.IDLE_CONNECTION_SECONDS,
) -> None:
    address = _free_address(host, port)
    with contextlib.suppress(ValueError, OSError):
        _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    Granian(
        target,
        address=address,
        port=port,
        workers=workers,
        interface=interface,
        http=HTTPModes.http1,
        # This clock starts when the last answer is sent, so it limits an idle connection too.
        http1_settings=HTTP1Settings(header_read_timeout=round(idle_seconds * 1000)),
        loop=Loops.uvloop,
        websockets=False,
        backlog=8192,
        backpressure=MAX_CONNECTIONS,
        respawn_failed_workers=True,
        respawn_interval=0.5,
        workers_kill_timeout=limits.MAX_WAIT_SECONDS + 5,
        log_level=LogLevels.warning,
        log_dictconfig={"loggers": {"_granian": {"handlers": [], "propagate": True}}},
    ).serve()


def end_with_parent() -> None:
    """In a worker. One that outlived a killed server would keep its port from the next."""

    def wait(parent: multiprocessing.process.BaseProcess) -> None:
        parent.join()
        os.kill(os.getpid(), signal.SIGKILL)  # An orderly stop would wait for every idle connection.

    if parent := multiprocessing.parent_process():
        threading.Thread(target=wait, args=[parent], name="parent", daemon=True).start()


def _free_address(host: str, port: int) -> str:
    """Granian shares ports, so a second server would silently take half of the first one's requests."""
    try:
        family, _, _, _, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        socket.create_server(address[:2], family=family).close()
    except (OSError, OverflowError) as error:
        raise CommandError(f"Cannot listen on {host}:{port}: {error}") from None
    return str(address[0])
