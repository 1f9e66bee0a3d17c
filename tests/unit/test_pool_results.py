import os
import pickle
import struct

import pytest
from celery.concurrency.asynpool import WORKER_UP, AsynPool
from kombu.asynchronous import Hub

from common.messaging import pool_results


class Child:
    pass


def framed(pid):
    body = pickle.dumps((WORKER_UP, (pid,)))
    return struct.pack(">i", len(body)) + body


@pytest.mark.parametrize("read_before", [2, 4, 9])
def test_a_result_that_was_half_read_when_the_broker_went_arrives_and_so_does_the_next(read_before):
    pool_results.install()
    reader, writer = os.pipe2(os.O_NONBLOCK)
    hub, heard = Hub(), []
    handler = AsynPool.ResultHandler(
        *[None] * 9, fileno_to_outq={reader: Child()}, on_process_alive=heard.append, on_ready_counters={}
    )

    def connect():
        handler.register_with_event_loop(hub)
        hub.add_reader(reader, handler.handle_event, reader)

    def deliver(data):
        os.write(writer, data)
        next(hub.create_loop())

    connect()
    deliver(framed(1)[:read_before])
    hub.reset()
    connect()
    deliver(framed(1)[read_before:])
    deliver(framed(2))

    assert heard == [1, 2]
    hub.close()
    os.close(reader)
    os.close(writer)
