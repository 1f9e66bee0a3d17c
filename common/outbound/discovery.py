"""How a command in a second terminal finds the servers of a running `seckill up`."""

import fcntl
import functools
import json
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import platformdirs

SERVER_URLS = ("SECKILL_ORDERS_DATABASE_URL", "SECKILL_PAYMENTS_DATABASE_URL", "SECKILL_BROKER_URL")
ANNOUNCEMENT = "running.json"


def default_home() -> Path:
    chosen = os.environ.get("SECKILL_HOME")
    return Path(chosen).expanduser().absolute() if chosen else platformdirs.user_data_path("seckill")


def has_server_urls() -> bool:
    """Once `.env` has been read."""
    return any(os.environ.get(name) for name in SERVER_URLS)


@functools.cache
def tell_of_fallback() -> None:
    """Once, so that nobody takes a result from the embedded servers for one from their own."""
    print(f"No server URL is set, so this uses the embedded servers in {default_home()}.", file=sys.stderr)


def running_environment(home: Path | None = None) -> dict[str, str]:
    """The settings of the `up` that runs on this home, or nothing if none does."""
    try:
        file = ((home or default_home()) / ANNOUNCEMENT).open()
    except OSError:
        return {}
    with file:
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return dict(json.load(file))
    # The lock dies with its holder, so this file was left by a process that was killed.
    return {}


@contextmanager
def announced(home: Path, env: Mapping[str, str]) -> Iterator[None]:
    """Let `running_environment` find these settings for as long as the block runs."""
    draft = home / f"{ANNOUNCEMENT}.new"
    draft.touch(mode=0o600)
    with draft.open("w") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        json.dump(dict(env), file)
        file.flush()
        announcement = draft.replace(home / ANNOUNCEMENT)
        try:
            yield
        finally:
            announcement.unlink(missing_ok=True)
