"""Starts `seckill up --cards`, opens a raffle and an ordinary sale in it, and serves the storefront until Ctrl-C."""

import argparse
import json
import os
import secrets
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from datetime import UTC, datetime, timedelta
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import shop

SIZES = range(40, 46)
PAIRS = 2  # Of each size.
RIVALS = 3  # For each size of the raffle. They never pay, so the pairs that they win go to the next in line.
PAY_WITHIN_SECONDS = 90
COUNTRIES = ["US", "DE", "GB"]

_open = build_opener(ProxyHandler({})).open


def call(api_url: str, key: str, method: str, path: str, **body: Any) -> None:
    headers = {"Authorization": f"Bearer {key}", "Content-Type": "application/json"}
    _open(Request(f"{api_url}/api/{path}", json.dumps(body).encode(), headers, method=method), timeout=30).close()


def open_drops(api_url: str, key: str, draw_in: int) -> dict[str, list[int]]:
    """With new ids each time, since an item is drawn only once."""
    raffle = int(time.time()) * 1000
    sale, socks = raffle + 100, raffle + 200
    starts_at = (datetime.now(UTC) + timedelta(seconds=draw_in)).isoformat()
    for drop, name, terms in (
        (raffle, "Runner 01 Ember", {"price": "180", "line": "raffle", "startsAt": starts_at}),
        (sale, "Runner 01 Glacier", {"price": "140", "line": "waitlist"}),
    ):
        sizes = [{"id": drop + size, "name": f"{name}, EU {size}", "stock": PAIRS} for size in SIZES]
        call(api_url, key, "PUT", f"drops/{drop}", name=name, limitPerUser=1, shipping="4.90", sizes=sizes, **terms)
    for size in SIZES:
        for rival in range(RIVALS):
            call(api_url, key, "POST", "entries", goodsId=raffle + size, userId=f"rival-{size}-{rival}")
    call(api_url, key, "PUT", f"drops/{raffle}", requiresCard=True)  # Only now, since the rivals have no cards.
    call(api_url, key, "PUT", f"goods/{socks}", name="Runner socks", price="12", shipping="2.90", stock=100)
    return {"drops": [raffle, sale], "extras": [socks]}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--port", type=int, default=8100, help="of the storefront (8100)")
    parser.add_argument("--api-port", type=int, default=8000, help="of Seckill (8000)")
    parser.add_argument("--draw-in", type=int, default=90, metavar="SECONDS", help="until the raffle is drawn (90)")
    options = parser.parse_args()
    url, api_url = f"http://127.0.0.1:{options.port}", f"http://127.0.0.1:{options.api_port}"
    key, jwt_secret = secrets.token_urlsafe(32), secrets.token_urlsafe(32)
    on_sale: dict[str, Any] = {"countries": COUNTRIES}
    try:
        storefront = shop.server(options.port, api_url, jwt_secret, on_sale)
    except (OSError, OverflowError) as error:
        sys.exit(f"The storefront cannot listen on port {options.port}: {error}. Choose another with --port.")

    settings = {
        "SECKILL_SERVICE_KEY": key,
        "SECKILL_JWT_SECRET": jwt_secret,
        "SECKILL_BUYER_MAX_LINE_ITEMS": "2",
        "SECKILL_SHIP_TO_COUNTRIES": ",".join(COUNTRIES),
        "SECKILL_CORS_ORIGINS": url,
        "SECKILL_CHECKOUT_RETURN_URL": f"{url}/?order={{orderSn}}",
        "SECKILL_PAY_WITHIN_SECONDS": str(PAY_WITHIN_SECONDS),
    }
    up = [sys.executable, "-m", "seckill_project", "up", "--cards", "--port", str(options.api_port)]
    for ending in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(ending, signal.default_int_handler)
    # In a session of its own, so that Ctrl-C reaches it once, from here.
    seckill = subprocess.Popen(up, env=os.environ | settings, stdout=subprocess.PIPE, text=True, start_new_session=True)
    try:
        with suppress(KeyboardInterrupt):
            for line in seckill.stdout or ():
                print(line.replace("$SECKILL_SERVICE_KEY", key), end="", flush=True)
                if "Ctrl-C" in line:  # The end of its greeting.
                    on_sale |= open_drops(api_url, key, options.draw_in)
                    threading.Thread(target=storefront.serve_forever, daemon=True).start()
                    print(f"\nThe storefront is at {url} and its raffle is drawn in {options.draw_in} s.", flush=True)
    finally:
        seckill.terminate()
        print(seckill.communicate()[0], end="")
    return seckill.returncode


if __name__ == "__main__":
    sys.exit(main())
