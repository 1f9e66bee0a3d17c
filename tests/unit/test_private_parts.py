"""What we use of our dependencies beyond their documented interfaces. Each therefore has an upper bound.

If one of these fails after an upgrade, read the library's change beside the file that the test names.
"""

import inspect
import pkgutil
import re
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[2]
CONSUMER = "celery.worker.consumer:Consumer"

# Our file, then each part with a piece of its source that we rely on.
PARTS = {
    "common/messaging/consumer.py": [
        (f"{CONSUMER}.Blueprint", "DelayedDelivery"),
        (f"{CONSUMER}.start", "self.blueprint"),
        (f"{CONSUMER}.ensure_connected", "(self, conn)"),
        (f"{CONSUMER}.create_task_handler", "def on_task_received(message)"),
        (f"{CONSUMER}.on_connection_error_after_connected", "(self, exc)"),
        (f"{CONSUMER}.on_close", "(self)"),
        (f"{CONSUMER}._cancel_connection_timer_entries", "(self)"),
        (f"{CONSUMER}.call_soon", "(self, p, *args, **kwargs)"),
        ("celery.worker.state:maybe_shutdown", "()"),
        ("kombu:Consumer", "self._active_tags[queue.name] = tag"),
        ("amqp:Channel", "self.auto_decode = "),
    ],
    "common/messaging/lanes.py": [
        (f"{CONSUMER}.create_task_handler", "message.ack_log_error"),
        (f"{CONSUMER}.create_task_handler", "message.reject_log_error"),
        ("celery.worker.strategy:default", "message.body, message.headers, False"),
    ],
    "common/messaging/control.py": [
        ("celery.app.control:Control.__init__", "self.Mailbox("),
        ("kombu.pidbox:Mailbox.get_queue", "(self, hostname)"),
    ],
    "common/messaging/publisher.py": [("amqp:Channel", f"self.events['basic_{event}']") for event in ("ack", "nack")]
    + [("amqp:Channel", "self.events.get('basic_return')")],
    "common/messaging/broker.py": [("amqp:Connection", "def sock(self)")],
    "common/postgres/base.py": [("psycopg:Connection.wait", "timeout: float | None")],
    "common/posting.py": [("requests:Session.resolve_redirects", "self.get_redirect_target(resp)")],
    "seckill_project/beat.py": [
        ("django_celery_beat.schedulers:DatabaseScheduler", "if self._initial_read:"),
        ("celery.beat:Scheduler.tick", "self._heap is None"),
        ("celery.beat:Scheduler.apply_entry", "(self, entry, producer=None)"),
    ],
    "seckill_project/broker_tls.py": [
        ("kombu.transport:resolve_transport", "TRANSPORT_ALIASES[transport]"),
        ("kombu.transport.pyamqp:Transport.establish_connection", "conninfo.ssl['server_hostname']"),
    ],
    "seckill_project/serving.py": [("granian.log", "getLogger('_granian')")],
    "operations/importing/workbooks.py": [
        ("openpyxl.reader.excel:ExcelReader", "self.archive = "),
        ("openpyxl.reader.excel:ExcelReader", "self.wb = "),
        ("openpyxl.worksheet._read_only:ReadOnlyWorksheet", "self.parent._archive.open(self._worksheet_path)"),
    ],
    "operations/admin/paging.py": [
        ("django.contrib.admin.views.main:ChangeList", "self.filter_params = "),
        ("django.contrib.admin.views.main:ChangeList", "def get_results(self, request)"),
    ],
}
ALL = [(ours, part, source) for ours, parts in PARTS.items() for part, source in parts]


@pytest.mark.parametrize(("ours", "part", "source"), ALL)
def test_a_private_part_is_as_our_code_expects(ours, part, source):
    assert (ROOT / ours).exists()
    try:
        found = source in inspect.getsource(pkgutil.resolve_name(part))
    except (ImportError, AttributeError):
        found = False
    assert found, f"{ours} relies on `{source}` in {part}, which has changed"


@pytest.mark.parametrize("name", sorted({re.match(r"\w+", part)[0].replace("_", "-") for _, part, _ in ALL}))
def test_its_library_cannot_move_to_an_untried_minor_version(name):
    declared = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    [allowed] = [requirement.specifier for requirement in declared if requirement.name == name]
    installed = Version(version(name))
    assert installed in allowed
    assert f"{installed.major}.{installed.minor + 1}" not in allowed
