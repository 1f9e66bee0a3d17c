import json
import re
import sys
from io import StringIO

import pytest
from django.core.management import call_command

from operations.monitoring import dashboard
from operations.monitoring.metrics import exposition
from operations.monitoring.status import gather
from seckill_project import api
from tests.deployment.support import ROOT, run

NEWEST = re.search(r"^## (\S+) \(\d{4}-\d\d-\d\d", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)[1]


@pytest.mark.parametrize("arguments", [["--version"], ["version"], ["status", "--version"]])
def test_the_command_prints_the_changelogs_newest_version(arguments):
    assert run(sys.executable, ROOT / "manage.py", *arguments).stdout == f"{NEWEST}\n"


def test_status_the_dashboard_the_metrics_and_the_api_show_it(place):
    call_command("status", stdout=(printed := StringIO()))
    assert f"Seckill {NEWEST}" in printed.getvalue()
    assert f"Seckill {NEWEST}" in dashboard.shared_panels()
    assert f'seckill_build_info{{version="{NEWEST}"}} 1.0' in exposition(gather()).decode()
    assert json.loads(api._document())["info"]["version"] == NEWEST
