"""What must stay quick under any public traffic: readiness, the admin and the service key."""

import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx

from benchmarks.sales import Sale
from benchmarks.throughput import Figures
from sandbox.running.roles import SECKILL

PAUSE_SECONDS = 0.25


@contextmanager
def logged_in(running: Sale) -> Iterator[httpx.Client]:
    name, password = "benchmark", secrets.token_urlsafe()
    create = [*SECKILL, "createsuperuser", "--no-input", "--username", name, "--email", ""]
    running.stack.program("staff", create, {"DJANGO_SUPERUSER_PASSWORD": password}).run()
    with httpx.Client(base_url=running.stack.url, timeout=30, trust_env=False) as client:
        token = client.get("/admin/login/").cookies["csrftoken"]
        client.post("/admin/login/", data={"username": name, "password": password, "csrfmiddlewaretoken": token})
        yield client


@contextmanager
def timed_bystanders(running: Sale) -> Iterator[Figures]:
    """Asks in turn for as long as the block runs. After it, the figures are the slowest answers and the failures."""
    figures: Figures = {"failed bystanders": 0}
    done = threading.Event()
    key = {"Authorization": f"Bearer {running.stack.service_key}"}
    with logged_in(running) as client, ThreadPoolExecutor(1) as background:
        calls = {
            "readiness": lambda: client.get("/readyz"),
            "admin": lambda: client.get("/admin/orders/goods/"),
            "service key": lambda: client.put("/api/goods/1", json={"paused": False}, headers=key),
        }

        def keep_asking() -> None:
            while not done.wait(PAUSE_SECONDS):
                for name, call in calls.items():
                    started = time.monotonic()
                    try:
                        figures["failed bystanders"] += call().status_code != 200
                    except httpx.TransportError:
                        figures["failed bystanders"] += 1
                    label = f"slowest ms, {name}"
                    figures[label] = max(figures.get(label, 0), (time.monotonic() - started) * 1000)

        calls["admin"]().raise_for_status()  # The first page compiles the templates.
        asking = background.submit(keep_asking)
        try:
            yield figures
        finally:
            done.set()
        asking.result()
