"""Free loopback ports."""

import random
import socket

from sandbox.embedded.errors import LaunchError

LOOPBACK = "127.0.0.1"
# Below the kernel's range for outgoing connections, one of which could take a restarting server's port.
CANDIDATES = range(10_000, 32_000)

_handed_out: set[int] = set()


def is_free(port: int) -> bool:
    try:
        socket.create_server((LOOPBACK, port)).close()
    except OSError:
        return False
    return True


def require_free(port: int) -> None:
    if not is_free(port):
        raise LaunchError(f"Cannot listen on port {port}: choose another with --port.")


def free_port() -> int:
    # Not the global generator: processes that seed it alike would pick the same ports.
    for port in random.SystemRandom().sample(CANDIDATES, 200):
        if port not in _handed_out and is_free(port):
            _handed_out.add(port)
            return port
    raise LaunchError(f"Found no free port on {LOOPBACK}.")
