"""The settings against their manual, and against `check --deploy`."""

import re
import secrets

import pytest

from tests.deployment.support import ROOT


def settings_in(text):
    return set(re.findall(r"SECKILL_[A-Z_]*[A-Z]", text))


def test_the_manual_describes_every_setting_and_no_other():
    sources = [
        path
        for package in ("seckill_project", "sandbox", "operations", "orders", "payments", "common")
        for path in code_of(package)
    ]
    read = set().union(*(settings_in(path.read_text()) for path in sources))
    rows = re.findall(r"^\| `(\w+)` \|", (ROOT / "docs/configuration.md").read_text(), re.MULTILINE)
    assert sorted(rows) == sorted(read)


def code_of(package):
    return (ROOT / package).rglob("*.py")


@pytest.fixture
def documented():
    """The settings files of the deployment page."""
    page = (ROOT / "docs/deployment.md").read_text()
    step = page[page.index("### 3.") : page.index("### 4.")].replace("$(openssl rand -hex 32)", secrets.token_hex(32))
    return dict(re.findall(r"^(SECKILL_\w+)='(.*)'$", step, re.MULTILINE))


def test_check_deploy_is_clean_with_the_documented_settings(terminal, documented):
    done = terminal.run("check", "--deploy", "--fail-level=WARNING", env=documented | {"SECKILL_JWT_SECRET": "j" * 32})
    assert (done.returncode, done.stderr) == (0, "")
    assert "no issues" in done.stdout


@pytest.mark.parametrize("name", ["SECKILL_SERVICE_KEY", "SECKILL_JWT_SECRET", "SECKILL_SECRET_KEY"])
def test_a_short_secret_stops_the_process_and_is_not_shown(terminal, documented, name):
    short = "s" * 31
    value = f"{documented[name]},{short}" if name == "SECKILL_SERVICE_KEY" else short
    done = terminal.run("check", env=documented | {name: value})
    assert done.returncode == 1
    assert settings_in(done.stderr) == {name}
    assert short not in done.stderr
