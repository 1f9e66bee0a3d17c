"""Gathering deliveries into batches inside a Celery worker's main process."""

import tempfile
import uuid
from collections import deque
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass
from typing import IO, Any

from kombu import Message

FULL_BATCH_BYTES = 256 * 1024  # About 2,000 records.
MAX_WAITING_BYTES = 16 * 1024 * 1024  # In memory. The broker's prefetch counts messages, whatever their size.


class Waiting:
    """A delivery until its batch starts. Its body may wait in a file."""

    def __init__(self, delivery: Message, *, on_disk: bool) -> None:
        self.delivery = delivery
        self.size = len(delivery.body or b"")
        self._file: IO[bytes] | None = None
        if on_disk:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115  It lives as long as this object.
            self._file.write(delivery.body)
            delivery.body = None

    def take(self) -> Message:
        if self._file:
            with self._file as file:
                file.seek(0)
                self.delivery.body = file.read()
        return self.delivery


class MergedDeliveries:
    """Several deliveries in the guise of one Celery task message, acknowledged or requeued together."""

    content_type = content_encoding = None  # Tells the pool that the arguments need no decoding.

    def __init__(self, lane: "Lane", deliveries: list[Message]) -> None:
        self._lane = lane
        self._deliveries = deliveries
        arguments = [[delivery.body or b"" for delivery in deliveries]] if lane.carries_records else []
        self.body: tuple[Any, ...] = (arguments, {}, {})
        self.payload = self.body
        self.headers = {
            "task": lane.task_name,
            "id": str(uuid.uuid4()),
            "argsrepr": f"({len(deliveries)} messages)",
        }
        self.delivery_info = deliveries[0].delivery_info
        self.properties: dict[str, Any] = {}

    def ack_log_error(self, logger: Any, errors: Any) -> None:
        if self._lane.is_current():
            for delivery in self._deliveries:
                delivery.ack()
                delivery.body = None  # Celery's request is in a cycle, and would keep it until a garbage collection.
            self.body[0].clear()
            self._lane.finished()

    def reject_log_error(self, logger: Any, errors: Any, requeue: bool = True) -> None:
        if not self._lane.carries_records:
            self.ack_log_error(logger, errors)  # Another tick will come.
        elif self._lane.is_current():
            self._lane.give_back(self._deliveries)


@dataclass(eq=False, repr=False)
class Lane:
    """The deliveries of one task. Those that arrive while it runs make up its next batch.

    A lane lives as long as one connection: when that is lost, the broker requeues all that the lane held.
    """

    task_name: str
    _: KW_ONLY
    width: int
    start: Callable[[MergedDeliveries], None]
    is_current: Callable[[], bool]
    pause: Callable[[], None] | None = None

    def __post_init__(self) -> None:
        self.carries_records = self.pause is not None
        self._waiting: deque[Waiting] = deque()
        self._waiting_bytes = 0
        self._running = 0

    def add(self, delivery: Message) -> None:
        size = len(delivery.body or b"")
        self._waiting_bytes += size
        on_disk = size > FULL_BATCH_BYTES and self._waiting_bytes > MAX_WAITING_BYTES
        self._waiting.append(Waiting(delivery, on_disk=on_disk))
        self._advance()

    def finished(self) -> None:
        self._running -= 1
        self._advance()

    def give_back(self, deliveries: list[Message]) -> None:
        """After a passing fault, return everything to the queue, where other workers and monitors see it."""
        assert self.pause is not None
        self.pause()
        for delivery in [*deliveries, *(waiting.delivery for waiting in self._waiting)]:
            delivery.reject(requeue=True)
        self._waiting.clear()
        self._waiting_bytes = 0
        self._running -= 1

    def _advance(self) -> None:
        while self._waiting and self._has_room():
            deliveries: list[Message] = []
            size = 0
            while self._waiting and size < FULL_BATCH_BYTES:
                size += self._waiting[0].size
                deliveries.append(self._waiting.popleft().take())
            self._waiting_bytes -= size
            self._running += 1
            self.start(MergedDeliveries(self, deliveries))

    def _has_room(self) -> bool:
        # A second small batch beside a running one would only cost another commit.
        worth_it = not self.carries_records or self._waiting_bytes >= FULL_BATCH_BYTES
        return self._running == 0 or (worth_it and self._running < self.width)
