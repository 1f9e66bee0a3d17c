"""What we use of our dependencies beyond their documented interfaces. Each therefore has an upper bound.

A method that we override would be silently left out after a rename, so its name and parameters are checked here.
How the private parts behave is checked by using them, in the tests that `LIBRARIES` names.
"""

import inspect
import pkgutil
import tomllib
from importlib.metadata import version
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.version import Version

ROOT = Path(__file__).resolve().parents[2]

LIBRARIES = {
    "amqp": "tests/faults/test_outbox.py",  # Confirms and returns, and undecoded bodies.
    "celery": "tests/faults/test_celery_adapter.py",  # Merged deliveries in place of a task message.
    "django": "tests/integration/admin/test_lists.py",  # The change list's filters and paging.
    "django-celery-beat": "tests/faults/test_database_faults.py",  # Reading the schedule again after an outage.
    "granian": "tests/unit/test_private_parts.py",
    "kombu": "tests/deployment/test_tls.py",  # The transport's alias, and the server's name.
    "openpyxl": "tests/unit/test_import_reading.py",  # The archive and the parsers of a workbook.
    "psycopg": "tests/faults/test_database_faults.py",  # A deadline on every answer.
    "requests": "tests/integration/test_webhooks.py",  # Redirects that are not followed.
}

CONSUMER = "celery.worker.consumer:Consumer"

# What we override or call, with the parameters that we rely on.
METHODS = {
    f"{CONSUMER}.start": "self",
    f"{CONSUMER}.ensure_connected": "self conn",
    f"{CONSUMER}.create_task_handler": "self promise",
    f"{CONSUMER}.on_connection_error_after_connected": "self exc",
    f"{CONSUMER}.on_close": "self",
    f"{CONSUMER}._cancel_connection_timer_entries": "self",
    f"{CONSUMER}.call_soon": "self p args kwargs",
    "celery.concurrency.asynpool:ResultHandler._recv_message": (
        "self add_reader fd callback __read__ readcanbuf BytesIO unpack_from load"
    ),
    "celery.worker.state:maybe_shutdown": "",
    "celery.beat:Scheduler.apply_entry": "self entry producer",
    "django_celery_beat.schedulers:DatabaseScheduler.schedule_changed": "self",
    "django.contrib.admin.views.main:ChangeList.get_results": "self request",
    "kombu.pidbox:Mailbox.get_queue": "self hostname",
    "openpyxl.worksheet._reader:WorkSheetParser.parse": "self",
    "openpyxl.worksheet._reader:WorkSheetParser.parse_cell": "self element",
    "psycopg:Connection.wait": "self gen interval timeout",
    "requests:Session.get_redirect_target": "self resp",
}


@pytest.mark.parametrize(("method", "parameters"), METHODS.items())
def test_a_private_method_has_the_parameters_that_our_code_expects(method, parameters):
    assert list(inspect.signature(pkgutil.resolve_name(method)).parameters) == parameters.split()


def test_our_consumer_leaves_out_exactly_the_step_that_declares_countdown_queues():
    theirs = pkgutil.resolve_name(CONSUMER).Blueprint.default_steps
    ours = pkgutil.resolve_name("common.messaging.consumer:Consumer").Blueprint.default_steps
    assert [step.rpartition(":")[2] for step in set(theirs) - set(ours)] == ["DelayedDelivery"]


def test_each_control_queue_gets_a_new_name():
    mailbox = pkgutil.resolve_name("seckill_project.celery:app").control.mailbox
    assert mailbox.get_queue("worker").name != mailbox.get_queue("worker").name


def test_granian_logs_under_the_name_that_we_configure():
    assert pkgutil.resolve_name("granian.log:logger").name == "_granian"


@pytest.mark.parametrize(("name", "exercised_by"), LIBRARIES.items())
def test_its_library_cannot_move_to_an_untried_minor_version(name, exercised_by):
    assert (ROOT / exercised_by).exists()
    declared = map(Requirement, tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"])
    [allowed] = [requirement.specifier for requirement in declared if requirement.name == name]
    installed = Version(version(name))
    assert installed in allowed
    assert f"{installed.major}.{installed.minor + 1}" not in allowed
