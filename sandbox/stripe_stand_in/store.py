"""Where an account keeps its objects, and announces their changes. Amounts are in minor units, as in Stripe's API."""

import functools
import secrets
import threading
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, TypeVar

import orjson

Object = dict[str, Any]
P = ParamSpec("P")
R = TypeVar("R")
S = TypeVar("S", bound="Store")


class ApiError(Exception):
    def __init__(
        self, status: int, message: str, code: str | None = None, type: str = "invalid_request_error", **more: object
    ) -> None:
        super().__init__(message)
        self.status = status
        self.body = {"error": {"type": type, "message": message, **({"code": code} if code else {}), **more}}


def locked(method: Callable[Concatenate[S, P], R]) -> Callable[Concatenate[S, P], R]:
    @functools.wraps(method)
    def run(self: S, /, *args: P.args, **kwargs: P.kwargs) -> R:
        with self.lock:
            return method(self, *args, **kwargs)

    return run


class Store:
    """With a `journal`, its objects outlive the process."""

    def __init__(self, url: str, announce: Callable[[Object], None], journal: Path | None = None) -> None:
        self.lock = threading.RLock()
        self.objects: dict[str, dict[str, Object]] = defaultdict(dict)  # By kind and id, oldest first.
        # By kind and parent: an intent's refunds and disputes, and a payout's balance transactions.
        self._children: dict[tuple[str, str], dict[str, Object]] = defaultdict(dict)
        self._url = url
        self._announce = announce
        self._journal = journal
        if journal and journal.exists():
            for line in journal.read_bytes().splitlines():
                with suppress(orjson.JSONDecodeError):  # A line that a kill cut short.
                    self._index(_with_fee(orjson.loads(line)))

    @locked
    def get(self, kind: str, id: str) -> Object:
        if (found := self.objects[kind].get(id)) is None:
            raise ApiError(404, f"No such {kind}: {id}", "resource_missing")
        return found

    def of_intent(self, kind: str, intent_id: str) -> list[Object]:
        return list(self._children.get((kind, intent_id), {}).values())

    def _change(self, subject: Object, event_type: str, **changes: object) -> Object:
        subject = self._store(subject | changes)
        self._announce(self._store(new("event", "evt") | {"type": event_type, "data": {"object": shown(subject)}}))
        return subject

    def _store(self, subject: Object) -> Object:
        if self._journal:
            with self._journal.open("ab") as journal:
                journal.write(b"\n" + orjson.dumps(subject))
        return self._index(subject)

    def _index(self, subject: Object) -> Object:
        kind = subject["object"]
        known = self.objects[kind].setdefault(subject["id"], subject)
        known.update(subject)
        if parent := known.get("payment_intent" if kind in ("refund", "dispute") else "_payout"):
            self._children[kind, parent][known["id"]] = known
        return known


def shown(subject: Object) -> Object:
    """A copy, without what Stripe gives only when asked to expand it, or never: those names start with `_`."""
    return {
        name: list(map(shown, value)) if name == "balance_transactions" else value
        for name, value in subject.items()
        if name != "line_items" and not name.startswith("_")
    }


def new(kind: str, prefix: str) -> Object:
    return {"id": f"{prefix}_{secrets.token_hex(12)}", "object": kind, "created": int(time.time())}


def _with_fee(subject: Object) -> Object:
    """A journal of release 0.3.0 has balance transactions without one."""
    return {"fee": 0} | subject if subject["object"] == "balance_transaction" else subject


def later(seconds: float | None, work: Callable[[], object]) -> None:
    """With None, it is left to a test."""
    if seconds is not None:
        timer = threading.Timer(seconds, work)
        timer.daemon = True
        timer.start()
