"""The code of the last release, to run beside today's."""

import subprocess
import sys
from pathlib import Path

COMMIT = "33daa53"  # Format 1.
ROOT = Path(__file__).parents[1]


def unpack(folder: Path) -> dict[str, str]:
    """Returns the setting with which a stack's processes run that code.

    Needs the repository's history, and a package index for the dependencies that have since been dropped.
    """
    if not folder.exists():
        folder.mkdir()
        archive = subprocess.check_output(["git", "archive", COMMIT], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        today = _pins(ROOT)
        if dropped := [pin for name, pin in _pins(folder).items() if name not in today]:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder)]
            subprocess.run([*pip, *dropped], check=True, capture_output=True)
    return {"PYTHONPATH": str(folder)}


def _pins(project: Path) -> dict[str, str]:
    lines = (project / "requirements.txt").read_text().splitlines()
    return {line.partition("==")[0]: line for line in lines if "==" in line}
