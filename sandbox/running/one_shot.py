"""The home's embedded servers, for a command that runs while no `up` does."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

from django.core.exceptions import ImproperlyConfigured

from common.outbound.discovery import SERVER_URLS, default_home, tell_of_fallback
from sandbox.embedded.home import Home
from sandbox.embedded.servers import Servers
from sandbox.running.stack import Stack

SET_UP = "set_up"


def own_settings() -> dict[str, str]:
    """The SECKILL_ variables of this process. An empty one counts as unset."""
    return {name: value for name, value in os.environ.items() if name.startswith("SECKILL_") and value}


@contextmanager
def home_servers(*, for_setup: bool) -> Iterator[None]:
    """Start the servers and point this process at them. Django's settings must not be loaded yet.

    Only `setup` creates them. An audit that lacks its settings would otherwise pass on new, empty databases.
    """
    home = Home(default_home())
    if not (for_setup or home.recall("orders_password")):
        raise ImproperlyConfigured(
            f"No server URL is set, and {home.path} holds no embedded servers. Set {', '.join(SERVER_URLS)}, "
            "or create embedded servers with `seckill up` or `seckill setup`."
        )
    tell_of_fallback()
    with Servers(home) as servers:
        env = {**servers.env, **own_settings()}
        os.environ.update(env)
        if not for_setup and not servers.home.recall(SET_UP):
            Stack(env, servers.home.logs, roles=()).setup()
            servers.home.remember(SET_UP, "yes")
        yield
