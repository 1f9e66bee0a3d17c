"""The stand-in as one object, served by threads of the process that made it."""

import secrets
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, Self
from urllib.parse import parse_qsl, urlencode, urlsplit

from django.utils.encoding import iri_to_uri

from sandbox.embedded.ports import LOOPBACK, free_port
from sandbox.stripe_stand_in import dashboard, pages
from sandbox.stripe_stand_in.account import Account
from sandbox.stripe_stand_in.api import Api
from sandbox.stripe_stand_in.cards import PAYS
from sandbox.stripe_stand_in.store import ApiError
from sandbox.stripe_stand_in.webhooks import Webhooks

MAX_BODY_BYTES = 64 * 1024


class StandIn:
    """Serves inside a `with` block. `account` has the money, `api` the limits and outages, `webhooks` their faults.

    A POST to a session's URL pays it, or saves the card with its `number`: 303 if it did, and 410 if it was too late.
    `/dashboard` lists the payments.
    """

    def __init__(
        self,
        *,
        calls_per_second: int = 25,
        latency: float = 0.0,
        seed: int = 0,
        port: int | None = None,
        journal: Path | None = None,
    ) -> None:
        self.port = port or free_port()
        self.url = f"http://{LOOPBACK}:{self.port}"
        self.secret_key = f"sk_test_{secrets.token_hex(16)}"
        self.webhook_secret = f"whsec_{secrets.token_hex(16)}"
        self.webhooks = Webhooks(self.webhook_secret, seed)
        self.account = Account(self.url, self.webhooks.send, journal)
        self.api = Api(self.account, self.secret_key, calls_per_second, latency)

    def environment(self, given: dict[str, str] | None = None) -> dict[str, str]:
        """The `given` settings, pointed at the stand-in. Keys among them are replaced, so that none is sent here."""
        return {
            "SECKILL_CURRENCY": "USD",
            "SECKILL_CHECKOUT_RETURN_URL": f"{self.url}/returned/{{orderSn}}",
            "SECKILL_PROVIDER_CALLS_PER_SECOND": str(int(self.api.calls_per_second)),
            **(given or {}),
            "SECKILL_PAYMENT_PROVIDER": "stripe",
            "SECKILL_STRIPE_API_BASE": self.url,
            "SECKILL_STRIPE_SECRET_KEY": self.secret_key,
            "SECKILL_STRIPE_WEBHOOK_SECRET": self.webhook_secret,
        }

    def notify(self, seckill_url: str) -> None:
        self.webhooks.url = f"{seckill_url}/api/payments/notifications"

    def __enter__(self) -> Self:
        self._server = _Server((LOOPBACK, self.port), _Handler)
        self._server.stand_in = self
        threading.Thread(target=self._server.serve_forever, args=(0.05,), name="stand-in", daemon=True).start()
        self.webhooks.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.webhooks.stop()
        self._server.shutdown()
        self._server.server_close()


class _Server(ThreadingHTTPServer):
    request_queue_size = 1024
    stand_in: StandIn

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), ConnectionError):  # Callers get killed.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # One write for each answer.
    server: _Server

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        self._route(urlsplit(self.path).query)

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "0")
        if length.isdecimal() and int(length) <= MAX_BODY_BYTES:
            self._route(self.rfile.read(int(length)).decode(errors="replace"))
        else:
            self.send_error(413)

    def _route(self, form: str) -> None:
        path = urlsplit(self.path).path
        match path.split("/"):
            case ["", "v1", *_]:
                self._call(path, form)
            case ["", "pay", session_id] if session_id in self.server.stand_in.account.objects["checkout.session"]:
                self._checkout(session_id, dict(parse_qsl(form, keep_blank_values=True)))
            case ["", "dashboard"]:
                self._dashboard(dict(parse_qsl(form)))
            case ["", "returned", order_sn]:
                self._send(200, pages.returned(order_sn).encode())
            case _:
                self._send(404, pages.not_found().encode())

    def _call(self, path: str, form: str) -> None:
        authorization, key = self.headers.get("Authorization", ""), self.headers.get("Idempotency-Key")
        if answer := self.server.stand_in.api.answer(self.command, path, form, authorization, key):
            replayed = {"Idempotent-Replayed": "true"} if answer.replayed else {}
            self._send(answer.status, answer.body, {"Content-Type": "application/json", **replayed})
        else:
            self.close_connection = True

    def _checkout(self, session_id: str, form: dict[str, str]) -> None:
        account = self.server.stand_in.account
        session, error = account.get("checkout.session", session_id), ""
        if self.command == "POST":
            try:
                if session["mode"] == "setup":
                    account.save_card(session_id, form.get("number", PAYS))
                else:
                    account.pay(session_id, form)
            except ApiError as refusal:
                error = str(refusal)
            if session["status"] == "complete":
                self._send(303, b"", {"Location": iri_to_uri(session["success_url"] or self.path)})
                return
        self._send(410 if session["status"] == "expired" else 200, pages.checkout(session, form, error).encode())

    def _dashboard(self, form: dict[str, str]) -> None:
        account, search = self.server.stand_in.account, form.get("q", "")
        if self.command == "GET":
            self._send(200, dashboard.page(account, search).encode())
            return
        try:
            dashboard.act(account, form)
        except ApiError as error:
            self._send(error.status, dashboard.page(account, search, str(error)).encode())
        else:
            self._send(303, b"", {"Location": f"/dashboard?{urlencode({'q': search})}"})

    def _send(self, status: int, body: bytes, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        usual = {"Content-Type": "text/html; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (usual | {"Cache-Control": "no-store"} | (headers or {})).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
