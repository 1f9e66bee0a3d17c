"""Cleans up after a parent that had no chance to, as after SIGKILL.

The parent runs this file as a small process and lists what it owns on a pipe. The pipe closes however the
parent ends, and whatever is still listed then is stopped or removed. Standard library only.
"""

import functools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

GRACE_SECONDS = 5


def release(owned: int | Path) -> None:
    watch(owned, None)


def watch(owned: int | Path, stop_signal: int | None = 0) -> None:
    """A process group with the signal that stops it, or a folder to remove."""
    pipe = _guardian().stdin
    assert pipe is not None
    with suppress(BrokenPipeError):  # Losing the guardian must not prevent an orderly stop.
        pipe.write(json.dumps([owned, stop_signal], default=str).encode() + b"\n")


@functools.cache
def _guardian() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(
        [sys.executable, "-I", "-S", __file__],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        bufsize=0,
        cwd="/",
        start_new_session=True,
    )


def _signal_group(group: int, number: int) -> bool:
    try:
        os.killpg(group, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


def _guard() -> None:
    listed: dict[int | str, int] = {}
    for line in sys.stdin:
        owned, stop_signal = json.loads(line)
        if stop_signal is None:
            listed.pop(owned, None)
        else:
            listed[owned] = stop_signal

    groups = [key for key, number in listed.items() if isinstance(key, int) and _signal_group(key, number)]
    deadline = time.monotonic() + GRACE_SECONDS
    while groups and time.monotonic() < deadline:
        time.sleep(0.05)
        groups = [group for group in groups if _signal_group(group, 0)]
    for group in groups:
        _signal_group(group, signal.SIGKILL)
    for folder in listed:
        if isinstance(folder, str):
            shutil.rmtree(folder, ignore_errors=True)


if __name__ == "__main__":
    _guard()
