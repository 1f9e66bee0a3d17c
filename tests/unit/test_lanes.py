"""How a worker gathers deliveries into batches."""

from common.messaging.lanes import FULL_BATCH_BYTES, MAX_WAITING_BYTES, Lane


class Delivery:
    delivery_info = {}
    fate = None

    def __init__(self, body):
        self.body = body

    def ack(self):
        self.fate = "acknowledged"

    def reject(self, requeue):
        self.fate = "requeued" if requeue else "dropped"


class Worker:
    def __init__(self, *, width=2, records=True):
        self.started, self.arguments, self.pauses, self.connected = [], [], [], True
        pause = (lambda: self.pauses.append(1)) if records else None
        self.lane = Lane("task", width=width, start=self.start, is_current=lambda: self.connected, pause=pause)

    def start(self, batch):
        self.started.append(batch)
        self.arguments.append(list(batch.body[0]))

    def deliver(self, *bodies):
        deliveries = [Delivery(body) for body in bodies]
        for delivery in deliveries:
            self.lane.add(delivery)
        return deliveries

    def batches(self):
        return [bodies for [bodies] in self.arguments]

    def succeed(self, number):
        self.started[number].ack_log_error(None, ())

    def fail(self, number):
        self.started[number].reject_log_error(None, ())


def fates(deliveries):
    return [delivery.fate for delivery in deliveries]


def test_deliveries_that_arrive_during_a_task_make_up_the_next():
    worker = Worker()
    deliveries = worker.deliver(b"1", b"2", None)
    assert worker.batches() == [[b"1"]]

    worker.succeed(0)

    assert worker.batches() == [[b"1"], [b"2", b""]]
    assert fates(deliveries) == ["acknowledged", None, None]


def test_only_a_full_batch_runs_beside_another_and_only_within_the_width():
    worker = Worker(width=2)
    half = b"x" * (FULL_BATCH_BYTES // 2)

    worker.deliver(b"1", half)
    assert len(worker.started) == 1
    worker.deliver(*[half] * 4)

    assert worker.batches() == [[b"1"], [half, half]]


def test_huge_bodies_wait_outside_memory_and_arrive_whole():
    worker = Worker(width=1)
    bodies = [bytes([number]) * (MAX_WAITING_BYTES // 2) for number in range(6)]

    deliveries = worker.deliver(*bodies)
    assert [delivery.body is None for delivery in deliveries] == [False] * 3 + [True] * 3
    for number in range(6):
        worker.succeed(number)

    assert worker.batches() == [[body] for body in bodies]
    assert [delivery.body for delivery in deliveries] == [None] * 6


def test_after_a_fault_everything_goes_back_and_the_lane_works_again():
    worker = Worker()
    deliveries = worker.deliver(b"1", b"2")

    worker.fail(0)
    worker.deliver(b"3")

    assert (fates(deliveries), len(worker.pauses)) == (["requeued"] * 2, 1)
    assert worker.batches() == [[b"1"], [b"3"]]


def test_ticks_that_wait_are_merged_and_a_failed_one_is_not_requeued():
    worker = Worker(width=1, records=False)
    deliveries = worker.deliver(b"", b"", b"")

    worker.fail(0)
    worker.succeed(1)

    assert (len(worker.started), fates(deliveries)) == (2, ["acknowledged"] * 3)


def test_deliveries_of_a_lost_connection_are_left_to_the_broker():
    worker = Worker()
    deliveries = worker.deliver(b"1", b"2")
    worker.connected = False

    worker.succeed(0)
    worker.fail(0)

    assert (fates(deliveries), len(worker.started)) == ([None, None], 1)
