"""What is known of the system at one moment. `seckill status --json` prints exactly this."""

from datetime import datetime

from pydantic import BaseModel, ConfigDict
from pydantic.alias_generators import to_camel

from common.version import VERSION
from orders.webhooks.table import Backlog
from payments.cards.facts import ProviderFacts

ANSWER_SECONDS = 2.0  # How long monitoring waits for any one answer from a server.


class Fact(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, populate_by_name=True, frozen=True)


class Work(Fact):
    """One tally: the total over every process."""

    count: int = 0
    batches: int = 0
    seconds: float = 0.0
    idle_seconds: float | None = None  # None if it never happened.


class Replication(Fact):
    standbys: int = 0  # Those connected to the primary.
    synchronous: bool = False  # Whether commits wait for one.
    stalled: bool = False  # They wait, and no standby confirms them.


class ServiceFacts(Fact):
    work: dict[str, Work]
    dead_letters: int
    unwritable: str | None = None  # Why its database, which answers, takes no writes.
    replication: Replication = Replication()
    expected_standbys: int = 0  # The most that it has had, since an operator last said to forget them.

    def of(self, tally: str) -> Work:
        return self.work.get(tally, Work())


class Waiting(Fact):
    """The outbox's messages at one step. Ages count from when a message was written."""

    count: int
    capped: bool  # There are more than were counted.
    oldest_seconds: float | None
    oldest_order_sn: str | None
    oldest_error: str | None
    oldest_type: str | None = None
    failing: int = 0  # Those whose last sending failed.
    failing_error: str | None = None  # Of the oldest of them.


class Settling(Fact):
    """From placed to paid, over the latest payments."""

    median_seconds: float
    p95_seconds: float
    age_seconds: float  # Of the latest of them.
    with_checkout: bool = False  # The time includes what buyers took on the provider's page.


class Item(Fact):
    id: int
    name: str
    stock: int
    frozen_stock: int
    sold: int
    paused: bool
    state: str = ""  # In words, such as "starts in 2 h 5 min".
    waiting: int = 0  # Entries in its line.
    sold_out_at: datetime | None = None  # The first time.
    refusals: dict[str, int] = {}  # Requests by code, the commonest first.


class Audit(Fact):
    age_seconds: float
    finding_count: int
    complete: bool


class Schedule(Fact):
    """An enabled periodic task."""

    name: str
    seconds: float | None  # Between its ticks. None if it follows a crontab or the like.


class OrdersFacts(ServiceFacts):
    at: datetime  # By the database's clock.
    accepted: int
    settled: int
    accepted_per_second: float | None  # None without a recent sample to compare with.
    settled_per_second: float | None
    settling: Settling | None
    recent_answers: int  # The newest answered orders, among which the declines were counted.
    decline_reasons: dict[str, int]
    items: list[Item]  # The busiest first.
    item_count: int
    unsent: Waiting
    unanswered: Waiting
    messages: dict[str, int]  # By status. The finished ones are counted among the newest messages only.
    audit: Audit | None
    webhook_error: str | None
    webhooks: Backlog = Backlog()
    at_checkout: int = 0
    failed_refunds: int = 0
    undrawn: list[int] = []  # Items whose raffle should have been drawn.
    without_beacon: list[int] = []  # Those of them that wait for their drand round.
    switched_off: dict[str, str] = {}  # The name of each disabled periodic task, by its Celery task.
    schedules: dict[str, Schedule] = {}  # By Celery task.


class Queue(Fact):
    ready: int
    consumers: int


class BrokerFacts(Fact):
    queues: dict[str, Queue | None]  # None is a queue that does not exist.
    alarm: bool  # Low on memory or disk, it blocks all publishers.


class Problem(Fact):
    name: str
    text: str


class Facts(Fact):
    """A server's facts are None if it is in `unreachable` or `not_configured`."""

    orders: OrdersFacts | None
    payments: ServiceFacts | None
    broker: BrokerFacts | None
    unreachable: dict[str, str]
    not_configured: list[str]
    provider: ProviderFacts | None = None  # Only where buyers pay by card.

    @property
    def services(self) -> dict[str, ServiceFacts]:
        """Those whose database answered, by name."""
        return {name: each for name, each in (("orders", self.orders), ("payments", self.payments)) if each}


class Status(Facts):
    version: str = VERSION  # Of the process that looked.
    healthy: bool
    problems: list[Problem]
    notes: list[str]  # Worth knowing, but possibly meant to be so.
