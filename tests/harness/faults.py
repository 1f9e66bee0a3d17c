"""Ways to break and inspect the servers that only tests need."""

import threading

from sandbox.embedded.proxy import Proxy


class TrippingProxy(Proxy):
    def __init__(self, url):
        self.tripped = threading.Event()
        self._marker = None
        super().__init__(url)

    def silence_at(self, marker):
        """Go silent on meeting these bytes. A client still receives them, but the server never does."""
        self.tripped.clear()
        self._marker = marker

    def serve_newcomers(self):
        self._marker = None
        super().serve_newcomers()

    def _pass_on(self, data, link, sink, passing):
        if (marker := self._marker) and marker in data:
            self._marker = None
            self.silence()
            self.tripped.set()
            if sink is link.client:
                return sink.sendall(data)
        return super()._pass_on(data, link, sink, passing)


def cut_silent(proxy):
    """Close the silent connections, and serve new ones."""
    proxy.serve_newcomers()
    with proxy._changing:
        for link in proxy._links:
            if not (link.to_server.is_set() and link.to_client.is_set()):
                link.close()


def rabbitmqctl(broker, *arguments):
    """Returns what it printed."""
    return broker._run([str(broker.programs / "rabbitmqctl"), "--quiet", *arguments])
