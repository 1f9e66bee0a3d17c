"""Sending an account's events as Stripe does: signed, retried, in no order, and sometimes twice."""

import hmac
import random
import sched
import threading
import time
from collections import Counter
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException
from urllib.parse import urlsplit

import orjson

from sandbox.stripe_stand_in.store import Object

SENDERS = 6
LOOK_SECONDS = 0.02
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
        self._due = sched.scheduler()
        self._counting = threading.Lock()
        self._stopping = threading.Event()

    def start(self) -> None:
        for _ in range(SENDERS):
            threading.Thread(target=self._keep_sending, name="webhooks", daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()

    def send(self, event: Object) -> None:
        lost, delayed, repeated = (self._random.random() < chance for chance in (self.lose, self.delay, self.repeat))
        with self._counting:
            if lost or not self.url:
                self.counts["lost"] += 1
                return
            self.counts.update(delayed=delayed, repeated=repeated)
            delay = self._random.uniform(0, self.longest_delay) if delayed else 0
            for _ in range(5 if repeated else 1):
                self._due.enter(delay, 0, self._deliver, (orjson.dumps(event), 1))

    def _keep_sending(self) -> None:
        while not self._stopping.wait(LOOK_SECONDS):
            self._due.run(blocking=False)

    def _deliver(self, body: bytes, tries: int) -> None:
        if self._stopping.is_set():
            return
        delivered = self._post(body)
        with self._counting:
            self.counts["delivered" if delivered else "refused"] += 1
        if not delivered and tries < TRIES:
            self._due.enter(2 ** (tries - 1), 0, self._deliver, (body, tries + 1))

    def _post(self, body: bytes) -> bool:
        url = urlsplit(self.url or "")
        headers = {"Content-Type": "application/json", "Stripe-Signature": signature(body, self._secret, time.time())}
        with suppress(OSError, HTTPException), closing(HTTPConnection(url.netloc, timeout=10)) as connection:
            connection.request("POST", url.path, body, headers)
            return 200 <= connection.getresponse().status < 300
        return False
