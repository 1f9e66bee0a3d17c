"""What a user installs."""

import re
import shutil
import sys
import zipfile

from common.version import VERSION
from tests.deployment.support import ROOT, run


def test_the_wheel_built_from_dockers_context_holds_every_file_of_every_package(tmp_path):
    context = tmp_path / "context"
    for name in re.findall(r"^!(.+)", (ROOT / ".dockerignore").read_text(), re.MULTILINE):
        (context / name).parent.mkdir(parents=True, exist_ok=True)
        if (ROOT / name).is_dir():
            shutil.copytree(ROOT / name, context / name, symlinks=True, ignore=shutil.ignore_patterns("__pycache__"))
        else:
            shutil.copy(ROOT / name, context / name)
    run(sys.executable, "-m", "hatchling", "build", "--target=wheel", f"--directory={tmp_path}", cwd=context)

    packages = {init.parent for init in ROOT.glob("*/__init__.py")} - {ROOT / "tests", ROOT / "benchmarks"}
    files = [ROOT / "celeryconfig.py", *(path for package in packages for path in package.rglob("*"))]
    expected = {str(path.relative_to(ROOT)): path.read_bytes() for path in files if is_source(path)}
    assert {".html", ".css", ".js", ".md"} <= {path.suffix for path in files}
    with zipfile.ZipFile(next(tmp_path.glob(f"seckill-{VERSION}-*.whl"))) as wheel:
        held = {name: wheel.read(name) for name in wheel.namelist() if ".dist-info/" not in name}
    assert sorted(held) == sorted(expected)
    assert [name for name in held if held[name] != expected[name]] == []


def is_source(path):
    return path.is_file() and "__pycache__" not in path.parts and not path.name.startswith(".")
