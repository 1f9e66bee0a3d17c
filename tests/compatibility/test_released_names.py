"""Each line of released_names.txt is a module of format 1, and then its public functions and classes."""

import importlib
import subprocess
import sys
from pathlib import Path

import pytest

from sandbox.embedded.process import python_environment

RELEASED = [line.split() for line in Path(__file__).with_name("released_names.txt").read_text().splitlines()]


def test_every_released_module_imports_with_its_functions_and_classes():
    # Importing the ASGI application would tune this process as a web server. test_asgi.py runs it.
    modules = [(importlib.import_module(path), names) for path, *names in RELEASED if path != "seckill_project.asgi"]

    lost = [(module, name) for module, names in modules for name in names if not callable(getattr(module, name, None))]

    assert lost == []


def test_a_moved_module_is_the_same_module_and_an_unknown_name_stays_unknown():
    assert importlib.import_module("seckill_project.admin.goods") is importlib.import_module("operations.admin.goods")
    assert not hasattr(importlib.import_module("orders.outbox.sending"), "nothing")
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("seckill_project.admin.nothing")


@pytest.mark.parametrize("path", ["common.messaging.topology", "seckill_project.embedded.servers"])
def test_a_released_path_works_as_a_programs_first_import(path):
    subprocess.run([sys.executable, "-c", f"import {path}"], env=python_environment(), check=True)
