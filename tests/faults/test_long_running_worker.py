import gc

import amqp

from orders import tasks


def test_renewing_the_topology_leaves_no_closed_connection_in_memory(in_process):
    def connections():
        return sum(issubclass(type(each), amqp.Connection) for each in gc.get_objects())

    gc.collect()
    gc.disable()
    try:
        before = connections()
        tasks.declare_topology.run()
        assert connections() == before
    finally:
        gc.enable()
