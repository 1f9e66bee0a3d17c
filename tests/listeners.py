"""Small loopback servers that stand where a webhook, a broker or a database should be."""

import base64
import json
import secrets
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import standardwebhooks


@contextmanager
def dead_port(*, silent):
    """A port that refuses connections, or takes them and never says a word."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if silent:
            held.listen(128)
        yield held.getsockname()[1]


class Listener(ThreadingHTTPServer):
    """Answers each POST with the status that `receive` returns."""

    request_queue_size = 256

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.origin = f"http://127.0.0.1:{self.server_port}"
        self.url = f"{self.origin}/hooks/a-secret-path"
        self.connections = 0
        self.answer_headers = {}
        self.gets = []  # Their paths.
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def verify_request(self, *request):
        self.connections += 1
        return True


class Webhook(Listener):
    """For alerts. Answers with `status`, and keeps in `notices` what it accepted."""

    def __init__(self):
        super().__init__()
        self.status = 200
        self.notices = []
        self.authorization = None

    def receive(self, headers, body):
        self.authorization = headers["Authorization"]
        status = self.status
        if status == 200:
            self.notices.append(json.loads(body))
        return status

    def states_of(self, alert):
        return [notice["state"] for notice in self.notices if notice["alert"] == alert]


class EventReceiver(Listener):
    """Verifies with the Standard Webhooks library, then answers `status_for(event)`. `events` are those it took."""

    def __init__(self):
        super().__init__()
        self.secret = f"whsec_{base64.b64encode(secrets.token_bytes(32)).decode()}"
        self.status_for = lambda event: 204
        self.calls = []
        self.events = []

    def receive(self, headers, body):
        try:
            event = standardwebhooks.Webhook(self.secret).verify(body, dict(headers))
        except standardwebhooks.WebhookVerificationError:
            return 401
        assert (headers["webhook-id"], headers["Content-Type"]) == (event["eventId"], "application/json")
        self.calls.append(event)
        status = self.status_for(event)
        if 200 <= status < 300:
            self.events.append(event)
        return status


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        self._answer(self.server.receive(self.headers, self.rfile.read(int(self.headers["Content-Length"]))))

    def do_GET(self):
        self.server.gets.append(self.path)
        self._answer(200)

    def _answer(self, status):
        body = b"" if status == 204 else b"noted"
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        for name, value in self.server.answer_headers.items():
            self.send_header(name, value)
        self.send_header("Content-Length", len(body))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass
