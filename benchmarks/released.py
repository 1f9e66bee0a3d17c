"""The code of a release, to run beside today's."""

import subprocess
import sys
from pathlib import Path

FORMATS = {1: "33daa53", 2: "4005d67", 3: "f99c5b7"}  # A commit for each released format of stored data.
ROOT = Path(__file__).parents[1]


def unpack(folder: Path, commit: str = FORMATS[max(FORMATS)]) -> dict[str, str]:
    """Returns the setting with which a stack's processes run that code.

    Needs the repository's history, and a package index for the dependencies that have since been dropped.
    """
    if not folder.exists():
        folder.mkdir()
        archive = subprocess.check_output(["git", "archive", commit], cwd=ROOT)
        subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
        today = _pins(ROOT)
        if dropped := [pin for name, pin in _pins(folder).items() if name not in today]:
            pip = [sys.executable, "-m", "pip", "install", "--quiet", "--no-deps", "--target", str(folder)]
            subprocess.run([*pip, *dropped], check=True, capture_output=True)
    return {"PYTHONPATH": str(folder)}


def _pins(project: Path) -> dict[str, str]:
    lines = (project / "requirements.txt").read_text().splitlines()
    return {line.partition("==")[0]: line for line in lines if "==" in line}
