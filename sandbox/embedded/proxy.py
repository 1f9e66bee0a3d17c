"""A TCP proxy on loopback that stands for a bad network."""

import socket
import threading
from contextlib import suppress
from urllib.parse import urlsplit

from sandbox.embedded.ports import LOOPBACK


class Proxy:
    """Passes connections on to the server in `url`. `self.url` is the same URL by way of the proxy."""

    def __init__(self, url: str) -> None:
        self._server_port = urlsplit(url).port or 0
        self._listener = socket.create_server((LOOPBACK, 0))
        self.port: int = self._listener.getsockname()[1]
        self.url = url.replace(f":{self._server_port}/", f":{self.port}/")
        self._links: set[_Link] = set()
        self._changing = threading.Lock()  # So that a connection which is being accepted misses no change.
        self._silent = {"to_server": False, "to_client": False}
        self._refusing = False
        threading.Thread(target=self._accept, daemon=True).start()

    def silence(self, *, to_server: bool = True, to_client: bool = True) -> None:
        """Hold back all that goes in these directions, even a close. New connections meet the same silence."""
        with self._changing:
            self._silent = {"to_server": to_server, "to_client": to_client}
            for link in self._links:
                link.hold_back(**self._silent)

    def refuse(self) -> None:
        """Close every connection, and each new one at once. What was held back is lost."""
        with self._changing:
            self._refusing = True
            for link in self._links:
                link.close()

    def resume(self) -> None:
        """Work as a good network again, and pass on all that was held back."""
        self.serve_newcomers()
        self.silence(to_server=False, to_client=False)

    def serve_newcomers(self) -> None:
        """New connections work again. The old ones stay silent, as after a firewall forgot them."""
        with self._changing:
            self._silent = {"to_server": False, "to_client": False}
            self._refusing = False

    def cut(self) -> None:
        """Close every connection, and serve new ones."""
        self.refuse()
        self.serve_newcomers()

    def close(self) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()
        self.refuse()

    def _accept(self) -> None:
        with suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                with self._changing:
                    try:
                        if self._refusing:
                            raise ConnectionRefusedError
                        link = _Link(client, socket.create_connection((LOOPBACK, self._server_port)))
                    except OSError:
                        client.close()
                        continue
                    link.hold_back(**self._silent)
                    self._links.add(link)
                for way in ((client, link.server, link.to_server), (link.server, client, link.to_client)):
                    threading.Thread(target=self._pump, args=(link, *way), daemon=True).start()

    def _pump(self, link: "_Link", source: socket.socket, sink: socket.socket, passing: threading.Event) -> None:
        with suppress(OSError):
            while data := source.recv(1 << 16):
                self._pass_on(data, link, sink, passing)
        passing.wait()
        with self._changing:
            link.close()
            self._links.discard(link)
        source.close()

    def _pass_on(self, data: bytes, link: "_Link", sink: socket.socket, passing: threading.Event) -> None:
        passing.wait()
        sink.sendall(data)


class _Link:
    """One client's connection. Data passes in a direction while its event is set."""

    def __init__(self, client: socket.socket, server: socket.socket) -> None:
        self.client, self.server = client, server
        self.to_server, self.to_client = threading.Event(), threading.Event()
        self._closed = False
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def hold_back(self, *, to_server: bool, to_client: bool) -> None:
        for passing, held in ((self.to_server, to_server), (self.to_client, to_client)):
            if held and not self._closed:
                passing.clear()
            else:
                passing.set()

    def close(self) -> None:
        self._closed = True
        for end in (self.client, self.server):
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.hold_back(to_server=False, to_client=False)
