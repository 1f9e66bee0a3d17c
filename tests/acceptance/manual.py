"""Running the manual's commands as they stand."""

import json
import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

from sandbox.running.roles import SECKILL

ROOT = Path(__file__).parents[2]


def blocks(page):
    return re.findall(r"```(sh|json)\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)


def follow(steps, system, folder=None):
    """Each `sh` block that a `json` block follows must print the fields shown there. Returns what it printed."""
    script = f'seckill() {{ {shlex.join(SECKILL)} "$@"; }}\n'
    script += "".join(text if kind == "sh" else "echo; echo ---\n" for kind, text in steps)
    env = {**system.stack.env, "API": f"{system.url}/api", "KEY": system.service_key, "PYTHONPATH": str(ROOT)}
    env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    done = subprocess.run(["sh", "-ec", script], env=env, cwd=folder, capture_output=True, text=True, timeout=120)
    assert done.returncode == 0, done.stdout + done.stderr

    shown = [json.loads(text) for kind, text in steps if kind == "json"]
    printed = [json.loads(text) for text in done.stdout.split("---\n")[:-1]]
    for expected, answer in zip(shown, printed, strict=True):
        assert {name: answer.get(name) for name in expected} == expected
    return printed
