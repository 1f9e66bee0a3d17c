"""The drill can fail: each patch here removes one protection from a copy of the code, and the drill must notice.

A patch's header gives the drill's options, the fault that shows the damage, and a pattern for the finding. A drill
of full size meets every fault. These meet one round, so the seed is the first that draws that fault.
"""

import itertools
import os
import random
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from sandbox.drill.schedule import draw_rounds
from tests.harness.terminal import DRILL_SECONDS

ROOT = Path(__file__).parents[2]
PRODUCT = ("common", "operations", "orders", "payments", "sandbox", "seckill_project")

each_patch = pytest.mark.parametrize("patch", sorted(Path(__file__).parent.glob("*.patch")), ids=lambda path: path.stem)


def header(patch, name):
    return re.search(f"^{name}: (.+)$", patch.read_text(), re.MULTILINE)[1]


def patched_copy(patch, folder):
    for package in PRODUCT:
        shutil.copytree(ROOT / package, folder / package)
    shutil.copy(ROOT / "celeryconfig.py", folder)
    subprocess.run(["git", "apply", "--unidiff-zero", patch], cwd=folder, check=True)
    return folder


def drill_options(patch):
    options = header(patch, "Drill").split()
    for seed in range(10_000):
        rounds = draw_rounds(1, random.Random(f"faults {seed}"), cards="--cards" in options, hard="--hard" in options)
        [inject] = [fault.inject for fault in itertools.chain(*rounds)]
        if " ".join([inject.func.__name__, *filter(None, inject.args)]) == header(patch, "Fault"):
            return [*options, "--faults", 1, "--seed", seed]
    pytest.fail("The drill has no such fault.")


@each_patch
def test_the_patch_still_fits_the_code_and_the_drill(patch):
    subprocess.run(["git", "apply", "--unidiff-zero", "--check", patch], cwd=ROOT, check=True)
    assert drill_options(patch)


@pytest.mark.long
@pytest.mark.timeout(DRILL_SECONDS + 60)
@each_patch
def test_the_drill_catches_the_patch(patch, terminal, tmp_path):
    code = patched_copy(patch, tmp_path / "code")

    done = terminal.run("drill", *drill_options(patch), env={"PYTHONPATH": os.fspath(code)}, timeout=DRILL_SECONDS)

    assert done.returncode == 1, done.stdout + done.stderr
    assert re.search(rf"^{header(patch, 'Finding')}: \d+$", done.stdout, re.MULTILINE), done.stdout + done.stderr
    assert "The first wrong order is" in done.stdout or header(patch, "Finding") == "wrong_stock"
