"""The home's embedded servers, for a command that runs while no `up` does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from common.discovery import default_home
from sandbox.embedded.servers import Servers
from sandbox.running.stack import Stack

SET_UP = "set_up"


def own_settings() -> dict[str, str]:
    """The SECKILL_ variables of this process. An empty one counts as unset."""
    return {name: value for name, value in os.environ.items() if name.startswith("SECKILL_") and value}


@contextmanager
def home_servers(*, set_up: bool) -> Iterator[None]:
    """Start the servers and point this process at them. Django's settings must not be loaded yet."""
    with Servers(default_home()) as servers:
        env = {**servers.env, **own_settings()}
        os.environ.update(env)
        if set_up and not servers.home.recall(SET_UP):
            Stack(env, servers.home.logs, roles=()).setup()
            servers.home.remember(SET_UP, "yes")
        yield
