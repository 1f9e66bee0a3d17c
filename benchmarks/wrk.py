"""Load from wrk, on loopback and for a fixed time."""

import json
import subprocess
from pathlib import Path
from typing import NamedTuple

from benchmarks.logins import ORIGIN

SCRIPT = Path(__file__).with_name("orders.lua")
STRIDE = 1_000_003  # As in the script.


class Load(NamedTuple):
    answers: int
    seconds: float
    refusals: int  # Answers of 400 and above.
    failures: int  # Requests with no answer.

    @property
    def rate(self) -> float:
        return self.answers / self.seconds


def order(
    url: str,
    service_key: str,
    *,
    seconds: int,
    buyers: int,
    connections: int = 2048,
    items: int = 1,
    line_items: int = 1,
    keyed: bool = True,
    tokens: Path | None = None,
    fields: Path | None = None,
) -> Load:
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=30s", f"-s{SCRIPT}"]
    options += [f"-HOrigin: {ORIGIN}"] if tokens else []
    arguments = [service_key, buyers, items, line_items, "keyed" if keyed else "keyless", tokens or "", fields or ""]
    output = subprocess.check_output(["wrk", *options, url, "--", *map(str, arguments)], timeout=seconds + 60)
    return Load(**json.loads(output.splitlines()[-1]))
