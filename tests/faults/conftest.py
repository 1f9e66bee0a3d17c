from contextlib import ExitStack

import pytest

from common.messaging.publisher import publisher
from common.protocol import topology
from tests.harness.system import system_factory


class RigKeeper:
    def __init__(self, servers):
        self._servers = servers
        self._cleanup = ExitStack()
        self._rig = None

    def get(self):
        from tests.faults.rig import Rig  # It imports models, and pytest may load this file before Django.

        if self._rig is None:
            self._rig = Rig(self._cleanup.enter_context(system_factory(self._servers)), self._cleanup)
        return self._rig

    def discard(self):
        self._rig = None
        self._cleanup.close()


@pytest.fixture(scope="package")
def rig_keeper(servers, django_db_setup):
    keeper = RigKeeper(servers)
    yield keeper
    keeper.discard()


@pytest.fixture
def rig(rig_keeper, request):
    """The running product that these tests share. A failed test's is not handed to the next."""
    failed_before = request.session.testsfailed
    rig = rig_keeper.get()
    rig.heal()
    yield rig
    if request.session.testsfailed > failed_before:
        rig_keeper.discard()


@pytest.fixture
def in_process(databases):
    """`databases`, with every queue declared and empty. No worker runs: the test calls each step itself."""
    topology.declare()
    queues = [route.queue for route in topology.WORK]
    databases.purge_queues(*queues)
    yield databases
    publisher.close()
    topology.declare()
    databases.purge_queues(*queues)
