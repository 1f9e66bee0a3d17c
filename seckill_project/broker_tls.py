"""The transport for amqps URLs, which checks each broker's certificate against that broker's own name."""

from typing import Any

from kombu.transport import pyamqp


class Transport(pyamqp.SSLTransport):
    def __init__(self, client: Any, **kwargs: Any) -> None:
        super().__init__(client, **kwargs)
        # Kombu would write the first name it tries into the options that all connections share, so that no
        # other URL could ever be verified. It also turns "localhost" into an address first.
        if isinstance(client.ssl, dict):
            client.ssl = client.ssl | {"server_hostname": client.hostname}
