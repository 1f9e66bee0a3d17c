"""Finding the primary among the hosts of a URL, and never going back to one that was replaced.

Each promotion starts a new timeline with a higher number. Of two servers that both take writes, the one on the
lower timeline is therefore the old primary.
"""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from contextlib import suppress
from typing import Any, NamedTuple, TypeVar

import psycopg

from common.postgres.commits import FSYNC_IS_OFF, IS_DURABLE
from common.postgres.deadline import answer_deadline

Result = TypeVar("Result")

SLOW_HOST_SECONDS = 0.3  # How long a primary that has answered waits for the other hosts.
LOOK_EVERY_SECONDS = 1.0
# A login costs PostgreSQL far more than an order, so a server that takes no writes is not tried anew for each request.
READ_ONLY_SECONDS = 0.5

OLD_PRIMARY = (
    "the server is an old primary, since this process has seen a newer timeline; "
    "if you have restored a backup on purpose, restart the process"
)

READ_TIMELINE = """
    SELECT system_identifier, ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::int
    FROM pg_control_system() WHERE NOT pg_is_in_recovery()
"""


class Timeline(NamedTuple):
    cluster: int  # A server that was set up anew has another identifier, and starts again at timeline 1.
    number: int


class Reached(NamedTuple):
    connection: Any
    timeline: Timeline | None  # None on a standby, and on a server that does not tell.


class PrimaryFinder:
    """Serves all of a process's connections to one database."""

    def __init__(self, params: dict[str, Any], connection_class: type[psycopg.Connection[Any]]) -> None:
        self._hosts = _each_host(params)
        self._connection_class = connection_class
        self._seen: set[Timeline] = set()
        self._next_look = 0.0
        self._read_only = (0.0, "")  # Until when connecting fails without a try, and why.

    def is_replaced(self, timeline: Timeline | None) -> bool:
        return timeline is not None and any(
            seen.cluster == timeline.cluster and seen.number > timeline.number for seen in self._seen
        )

    def connect(self) -> Reached:
        until, reason = self._read_only
        if time.monotonic() < until:
            raise psycopg.OperationalError(reason)
        try:
            return self._find()
        except psycopg.OperationalError as error:
            if "session is read-only" in str(error):  # libpq's words, for target_session_attrs=read-write.
                self._read_only = (time.monotonic() + READ_ONLY_SECONDS, str(error))
            raise

    def _find(self) -> Reached:
        """Asks all hosts at once, so that a silent one delays nobody."""
        if len(self._hosts) == 1:
            return self._reach(self._hosts[0])
        tries = first_tries = [_in_background(self._reach, host) for host in self._hosts]
        while True:
            answered, silent = wait(tries, SLOW_HOST_SECONDS)
            reached = [done.result() for done in tries if done in answered and not done.exception()]
            chosen = next((one for one in reached if not self.is_replaced(one.timeline)), None)
            for one in reached:
                if one is not chosen:
                    one.connection.close()
            if chosen or all(first.done() and first not in silent for first in first_tries):
                break
            # While one host is silent, another that has refused may be promoted at any moment.
            hosts = zip(tries, self._hosts, strict=True)
            tries = [last if last in silent else _in_background(self._reach, host) for last, host in hosts]
        for late in silent:
            late.add_done_callback(lambda done: done.exception() or done.result().connection.close())
        if chosen is None:
            reasons = (str(first.exception() or "it has been replaced") for first in first_tries)
            raise psycopg.OperationalError(f"no host is the primary: {'; '.join(reasons)}")
        return chosen

    def look_for_a_new_primary(self) -> None:
        """Returns at once. If there is one, `is_replaced` says so a moment later."""
        if time.monotonic() >= self._next_look:
            self._next_look = time.monotonic() + LOOK_EVERY_SECONDS
            _in_background(lambda: self.connect().connection.close())

    def _reach(self, host: dict[str, Any]) -> Reached:
        connection = self._connection_class.connect(**host, autocommit=True)
        try:
            with answer_deadline(float(host["connect_timeout"])):
                if connection.execute(f"SELECT {IS_DURABLE}").fetchall() != [(True,)]:
                    raise psycopg.OperationalError(FSYNC_IS_OFF)
                timeline = _timeline_of(connection)
            if self.is_replaced(timeline):
                raise psycopg.OperationalError(OLD_PRIMARY)
        except BaseException:
            connection.close()
            raise
        if timeline:
            self._seen = self._seen | {timeline}  # A new set, because other threads may be reading the old one.
        return Reached(connection, timeline)


def _timeline_of(connection: psycopg.Connection[Any]) -> Timeline | None:
    # Some hosted services withhold these functions.
    with suppress(psycopg.NotSupportedError, psycopg.ProgrammingError, psycopg.errors.ObjectNotInPrerequisiteState):
        for row in connection.execute(READ_TIMELINE):
            return Timeline(*row)
    return None


def _each_host(params: dict[str, Any]) -> list[dict[str, Any]]:
    """The parameters for each host. As in libpq, a single port serves them all."""
    lists = {name: str(params[name]).split(",") for name in ("host", "hostaddr", "port") if params.get(name)}
    count = max(map(len, lists.values()), default=1)
    if count == 1:
        return [params]
    shared = {"target_session_attrs": "primary", **params}
    return [shared | {name: values[n % len(values)] for name, values in lists.items()} for n in range(count)]


def _in_background(work: Callable[..., Result], *arguments: object) -> Future[Result]:
    """On a daemon thread: an executor's thread would keep a command from exiting until a silent host timed out."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            future.set_result(work(*arguments))
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, name="find-primary", daemon=True).start()
    return future
