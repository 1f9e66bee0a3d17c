"""All that a shop's back end has to do for the page: serve it, and say who the buyer is."""

import hashlib
import json
import re
import secrets
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import jwt

PAGE = Path(__file__).with_name("page")
TOKEN_SECONDS = 12 * 3600
REMEMBER_SECONDS = 90 * 24 * 3600


def server(port: int, api_url: str, jwt_secret: str, on_sale: dict[str, Any]) -> ThreadingHTTPServer:
    """`on_sale` has the ids of the "drops" and of the "extras" that go with them, and the "countries" to ship to."""

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments, directory=str(PAGE))

        def do_POST(self) -> None:
            # A cookie stands in for a login. A real shop signs its logged-in customer's id, or no limit holds.
            known = self.path != "/session?new" and re.search(r"\bguest=([0-9a-f]{32})", self.headers.get("Cookie", ""))
            guest = known[1] if known else secrets.token_hex(16)
            buyer = f"guest-{hashlib.sha256(guest.encode()).hexdigest()[:12]}"  # Staff see this, so it is no secret.
            token = jwt.encode({"sub": buyer, "exp": int(time.time()) + TOKEN_SECONDS}, jwt_secret, "HS256")
            session = {"api": api_url, **on_sale, "buyer": buyer, "token": token}
            self.send_response(200)
            self.send_header("Set-Cookie", f"guest={guest}; Max-Age={REMEMBER_SECONDS}; HttpOnly; SameSite=Lax")
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(session).encode())

        def log_message(self, *arguments: Any) -> None:
            pass

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)
