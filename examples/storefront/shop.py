"""All that a shop's back end has to do for the page: serve it, and say who the buyer is."""

import json
import secrets
import time
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

import jwt

PAGE = Path(__file__).with_name("page")
TOKEN_SECONDS = 12 * 3600


def server(port: int, api_url: str, jwt_secret: str, on_sale: dict[str, list[int]]) -> ThreadingHTTPServer:
    """`on_sale` has the ids of the "drops", and of the "extras": items that a buyer can add to an order."""

    class Handler(SimpleHTTPRequestHandler):
        def __init__(self, *arguments: Any) -> None:
            super().__init__(*arguments, directory=str(PAGE))

        def do_POST(self) -> None:
            # Every visitor is a new buyer here. A real shop signs its logged-in customer's id, or no limit holds.
            claims = {"sub": f"guest-{secrets.token_hex(4)}", "exp": int(time.time()) + TOKEN_SECONDS}
            session = {"api": api_url, **on_sale, "token": jwt.encode(claims, jwt_secret, "HS256")}
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(session).encode())

        def log_message(self, *arguments: Any) -> None:
            pass

    return ThreadingHTTPServer(("127.0.0.1", port), Handler)
