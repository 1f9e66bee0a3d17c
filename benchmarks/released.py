"""The code of the last release, to run beside today's."""

import subprocess
from pathlib import Path

COMMIT = "33daa53"  # Format 1.


def unpack(folder: Path) -> dict[str, str]:
    """Returns the setting with which a stack's processes run that code. Needs the repository's history."""
    folder.mkdir(exist_ok=True)
    archive = subprocess.check_output(["git", "archive", COMMIT], cwd=Path(__file__).parents[1])
    subprocess.run(["tar", "-x", "-C", folder], input=archive, check=True)
    return {"PYTHONPATH": str(folder)}
