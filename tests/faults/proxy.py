"""A TCP proxy on loopback that stands for a bad network."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

LOOPBACK = "127.0.0.1"


class Proxy:
    """Passes connections on to the server in `url`. `self.url` is the same URL by way of the proxy."""

    def __init__(self, url):
        self._port = urlsplit(url).port
        self._listener = socket.create_server((LOOPBACK, 0))
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")
        self.tripped = threading.Event()
        self._links = set()
        self._silent = False
        self._marker = None
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self):
        """Pass nothing on, not even a close. New connections are accepted, and meet the same silence."""
        self._silent = True
        for link in list(self._links):
            link.open.clear()

    def silence_at(self, marker):
        """Go silent on meeting these bytes. A client still receives them, but the server never does."""
        self.tripped.clear()
        self._marker = marker

    def resume(self):
        """Pass on all that was held back."""
        self.serve_newcomers()
        for link in list(self._links):
            link.open.set()

    def serve_newcomers(self):
        """New connections work again. The old ones stay silent, as after a firewall forgot them."""
        self._silent, self._marker = False, None

    def cut(self):
        """Close every connection, and serve new ones."""
        self.serve_newcomers()
        for link in list(self._links):
            link.close()

    def cut_silent(self):
        self.serve_newcomers()
        for link in list(self._links):
            if not link.open.is_set():
                link.close()

    def close(self):
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.cut()

    def _accept(self):
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                try:
                    server = socket.create_connection((LOOPBACK, self._port))
                except OSError:
                    client.close()
                    continue
                link = _Link(client, server)
                self._links.add(link)
                if self._silent:
                    link.open.clear()
                for source, sink in ((client, server), (server, client)):
                    threading.Thread(target=self._pump, args=(link, source, sink), daemon=True).start()

    def _pump(self, link, source, sink):
        with suppress(OSError), source:
            while data := source.recv(1 << 16):
                if (marker := self._marker) and marker in data:
                    self._marker = None
                    self.silence()
                    self.tripped.set()
                    if sink is link.client:
                        sink.sendall(data)
                        continue
                link.open.wait()
                sink.sendall(data)
        link.open.wait()
        link.close()
        self._links.discard(link)


class _Link:
    def __init__(self, client, server):
        self.client, self.server = client, server
        self.open = threading.Event()
        self.open.set()
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def close(self):
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.open.set()
