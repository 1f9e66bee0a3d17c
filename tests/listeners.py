"""Small loopback servers that stand where a webhook, a broker or a database should be."""

import json
import socket
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


@contextmanager
def dead_port(*, silent):
    """A port that refuses connections, or takes them and never says a word."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        if silent:
            held.listen(128)
        yield held.getsockname()[1]


class Webhook(ThreadingHTTPServer):
    """Answers with `status`, and keeps in `notices` what it accepted."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}/hooks/a-secret-path"
        self.status = 200
        self.notices = []
        self.authorization = None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def states_of(self, alert):
        return [notice["state"] for notice in self.notices if notice["alert"] == alert]


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.authorization = self.headers["Authorization"]
        status = self.server.status
        if status == 200:
            self.server.notices.append(notice)
        self.send_response(status)
        self.send_header("Location", "/elsewhere")
        self.end_headers()

    def do_GET(self):
        self.send_response(200)
        self.end_headers()

    def log_message(self, *arguments):
        pass
