"""One pair of throwaway servers serves each test process, started when a test first needs it."""

import gc
from contextlib import ExitStack, closing

import pytest
from django.db import connections
from hypothesis.internal.conjecture import providers
from xdist.scheduler import LoadFileScheduling

pytest.register_assert_rewrite("tests.harness", "tests.faults.rig", "tests.deployment.support")

from sandbox.embedded.home import throwaway_folder  # noqa: E402
from sandbox.embedded.servers import Servers  # noqa: E402
from tests.harness import in_process  # noqa: E402
from tests.harness.system import live_systems, system_factory  # noqa: E402
from tests.harness.terminal import Terminal  # noqa: E402

# The tests in each of these folders share one running product, which only one process should have to start.
# They go first, the longest at the top, so that the quick tests fill the gaps at the end.
SHARED_RIGS = ("tests/faults/", "tests/acceptance/shop/", "tests/failover/")
SERVERS = pytest.StashKey[Servers]()
# Hypothesis draws literals from the modules loaded so far, so a seed's examples would depend on the tests before it.
providers._get_local_constants = providers.Constants


def pytest_configure(config):
    gc.set_threshold(50_000, 10, 10)  # As in the product's own processes.
    if config.getoption("numprocesses") and not (config.getoption("collectonly") or hasattr(config, "workerinput")):
        return  # This process only hands out tests, and its workers would inherit its settings.
    cleanup = ExitStack()
    config.add_cleanup(cleanup.close)
    config.stash[SERVERS] = Servers(cleanup.enter_context(throwaway_folder()), disposable=True)
    in_process.configure_django(config.stash[SERVERS])


class ByRig(LoadFileScheduling):
    def _split_scope(self, nodeid):
        return next(filter(nodeid.startswith, SHARED_RIGS), None) or super()._split_scope(nodeid)


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_make_scheduler(config, log):
    return ByRig(config, log)


def pytest_collection_modifyitems(items):
    items.sort(key=lambda item: [not item.nodeid.startswith(folder) for folder in SHARED_RIGS])
    gc.freeze()  # Or each full collection would walk every module and test again.


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.failed:
        for system in live_systems:
            report.sections.extend(system.log_tails())
    return report


@pytest.fixture(scope="session")
def servers(pytestconfig):
    with pytestconfig.stash[SERVERS] as running:
        yield running


@pytest.fixture(scope="session")
def django_db_setup(servers, django_db_blocker):
    """Replaces pytest-django's fixture of this name, which would create `test_` databases."""
    django_db_blocker.unblock()
    namespace = in_process.set_up(servers)
    yield namespace
    namespace.close_connections()


@pytest.fixture
def databases(django_db_setup):
    """Lets this process use both databases, emptied, with real commits. Gives their `Namespace`."""
    django_db_setup.servers.postgres.start()
    in_process.empty_tables(django_db_setup)
    yield django_db_setup
    connections.close_all()


@pytest.fixture
def system(servers, django_db_setup):
    """`system(roles=["web"], close_delay_seconds=2)` starts the product on a new namespace."""
    with system_factory(servers) as start:
        yield start


@pytest.fixture(scope="module")
def module_system(servers, django_db_setup):
    """As `system`, for a module-scoped fixture whose tests share one running product."""
    with system_factory(servers) as start:
        yield start


@pytest.fixture
def terminal(tmp_path):
    """Runs `up`, `demo` and other commands with no settings, on servers of their own."""
    with closing(Terminal(tmp_path)) as opened:
        yield opened
