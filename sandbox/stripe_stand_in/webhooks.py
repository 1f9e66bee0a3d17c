"""Sending an account's events as Stripe does: signed, retried, in no order, and sometimes twice."""

import heapq
import hmac
import http.client
import itertools
import random
import threading
import time
from collections import Counter
from urllib.parse import urlsplit

import orjson

from sandbox.stripe_stand_in.account import Object

SENDERS = 6
TRIES = 5  # Stripe tries for three days, and these take 15 seconds.


def signature(body: bytes, secret: str, at: float) -> str:
    signed = hmac.new(secret.encode(), b"%d.%b" % (at, body), "sha256").hexdigest()
    return f"t={int(at)},v1={signed}"


class Webhooks:
    """`lose`, `delay` and `repeat` are the chances of each fault, from 0 to 1. Nothing is sent while `url` is None."""

    def __init__(self, secret: str, seed: int) -> None:
        self.url: str | None = None
        self.lose = self.delay = self.repeat = 0.0
        self.longest_delay = 5.0
        self.counts: Counter[str] = Counter()  # lost, delayed, repeated, delivered and refused.
        self._secret = secret
        self._random = random.Random(seed)
        self._waiting: list[tuple[float, int, bytes, int]] = []
        self._numbers = itertools.count()
        self._changed = threading.Condition()
        self._stopping = False

    def start(self) -> None:
        for _ in range(SENDERS):
            threading.Thread(target=self._keep_sending, name="webhooks", daemon=True).start()

    def stop(self) -> None:
        with self._changed:
            self._stopping = True
            self._changed.notify_all()

    def send(self, event: Object) -> None:
        lost, delayed, repeated = (self._random.random() < chance for chance in (self.lose, self.delay, self.repeat))
        with self._changed:
            if lost or not self.url:
                self.counts["lost"] += 1
                return
            self.counts.update(delayed=delayed, repeated=repeated)
            delay = self._random.uniform(0, self.longest_delay) if delayed else 0
            for _ in range(5 if repeated else 1):
                self._queue(orjson.dumps(event), delay, 1)

    def _queue(self, body: bytes, delay: float, tries: int) -> None:
        heapq.heappush(self._waiting, (time.monotonic() + delay, next(self._numbers), body, tries))
        self._changed.notify()

    def _next(self) -> tuple[bytes, int] | None:
        with self._changed:
            while not self._stopping:
                wait = self._waiting[0][0] - time.monotonic() if self._waiting else None
                if wait is not None and wait <= 0:
                    return heapq.heappop(self._waiting)[2:]
                self._changed.wait(wait)
        return None

    def _keep_sending(self) -> None:
        while due := self._next():
            body, tries = due
            delivered = self._post(body)
            with self._changed:
                self.counts["delivered" if delivered else "refused"] += 1
                if not delivered and tries < TRIES:
                    self._queue(body, 2 ** (tries - 1), tries + 1)

    def _post(self, body: bytes) -> bool:
        url = urlsplit(self.url or "")
        headers = {"Content-Type": "application/json", "Stripe-Signature": signature(body, self._secret, time.time())}
        connection = http.client.HTTPConnection(url.netloc, timeout=10)
        try:
            connection.request("POST", url.path, body, headers)
            return 200 <= connection.getresponse().status < 300
        except (OSError, http.client.HTTPException):
            return False
        finally:
            connection.close()
