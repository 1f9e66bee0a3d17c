"""What tests use to run the product on real servers. The fixtures are in tests/conftest.py."""

from tests.harness.namespace import Namespace
from tests.harness.system import System
from tests.harness.waiting import wait_until

__all__ = ["Namespace", "System", "wait_until"]
