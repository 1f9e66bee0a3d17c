import asyncio
import itertools
import time
from collections import Counter
from contextlib import contextmanager, suppress

import httpx
import jwt
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

from sandbox.embedded.ports import free_port
from sandbox.load.client import Target, share_out
from sandbox.running.roles import SECKILL

NEW_KEY = "the-new-service-key-of-these-tests"
OLD_KEY = "the-old-service-key-of-these-tests"
JWT_SECRET = "a-secret-that-signs-buyer-tokens-in-these-tests"
ORIGIN = "https://shop.example"
UNKNOWN_ORDER = "019b5683-2f00-7000-8d41-6c1f0a52be97"

_numbers = itertools.count(10_000)


def new_item(system, **terms):
    return system.put_item(next(_numbers), **terms)["id"]


def new_buyer(system=None, balance=None):
    """With no balance, a buyer who has no account."""
    buyer = f"buyer-{next(_numbers)}"
    if balance is not None:
        system.top_up(buyer, balance)
    return buyer


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def as_buyer(buyer, key=JWT_SECRET, algorithm="HS256", **claims):
    """A claim given as None is left out."""
    claims = {"sub": buyer, "exp": int(time.time()) + 600, **claims}
    return bearer(jwt.encode({name: value for name, value in claims.items() if value is not None}, key, algorithm))


def public_pem(private_key):
    return private_key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo).decode()


def order(client, item, buyer, *, key=None, **fields):
    headers = {} if key is None else {"Idempotency-Key": key}
    return client.post("/api/orders", json={"goodsId": item, "userId": buyer, **fields}, headers=headers)


def order_in(system, status, item, buyer, **fields):
    """Place an order, and wait until it has this status."""
    return system.wait_for_status(system.place(buyer, item, **fields)["orderSn"], status)


def change(system, placed, verb, body=None):
    return system.api.post(f"/api/orders/{placed['orderSn']}/{verb}", json=body)


def counts(system, item):
    found = system.item(item)
    return found["stock"], found["frozenStock"], found["sold"]


def problem(response):
    """The status and the code of what must be a problem document."""
    assert response.headers["Content-Type"] == "application/problem+json", response.text
    document = response.json()
    assert document["status"] == response.status_code
    assert document["title"]
    assert document["detail"]
    return response.status_code, document["code"]


def at_once(urls, requests):
    """Send each (method, path, body, key), or raw request, on a connection of its own. Replies come in order.

    A busy machine may answer 503, which is retried as a client would.
    """
    targets = [Target(url, NEW_KEY, request_seconds=60) for url in urls]
    replies = {}

    async def send(connection, job):
        number, request = job
        if not isinstance(request, bytes):
            *parts, key = request
            request = connection.target.encode(*parts, key=key)
        replies[number] = (await connection.send_until_answered(request, time.monotonic() + 120)).reply

    asyncio.run(share_out(enumerate(requests), send, targets, len(requests)))
    return [replies[number] for number in range(len(requests))]


def ordering(item, buyer, key=""):
    return "POST", "/api/orders", {"goodsId": item, "userId": buyer}, key


def outcomes(replies):
    return Counter(reply.json().get("code", reply.status) for reply in replies)


@contextmanager
def locked(system, item):
    with system.connect("orders") as db, db.transaction():
        db.execute("SELECT FROM goods WHERE id = %s FOR UPDATE", [item])
        yield


@contextmanager
def another_web(system, *command, env=None):
    """Yields a client of a web process with other settings. `command` is followed by its port."""
    port = free_port()
    process = system.stack.program(f"web-{port}", [*SECKILL, *command, str(port)], env)
    url = f"http://127.0.0.1:{port}"
    with httpx.Client(base_url=url, headers=bearer(system.service_key), timeout=60, trust_env=False) as client:

        def answers():
            with suppress(httpx.TransportError):
                return client.get("/healthz").is_success

        try:
            process.start()
            process.wait_until(answers)
            client.process = process
            yield client
        finally:
            process.kill()
