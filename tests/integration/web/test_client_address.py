"""Whose failed logins are counted together."""

import pytest
from django.test import RequestFactory

from seckill_project.logins import client_address


@pytest.mark.parametrize(
    ("forwarded", "client"),
    [
        ("198.51.100.1:4711", "198.51.100.1"),
        ("[2001:db8::1]:4711", "2001:db8::"),
        ("[::ffff:198.51.100.1]", "198.51.100.1"),
        ("198.51.100.1, 10.0.0.7, 127.0.0.1", "198.51.100.1"),
        ("198.51.100.1:4711,172.16.3.4:443", "198.51.100.1"),
        ("203.0.113.9, 10.1.1.1, 198.51.100.1, 10.0.0.7", "198.51.100.1"),  # The client wrote the first two.
        ("192.168.1.20, 10.0.0.7", "192.168.1.20"),
        ("203.0.113.9, unknown, 10.0.0.7", None),
    ],
)
def test_the_client_is_the_last_address_that_is_no_proxy_of_ours(settings, forwarded, client):
    settings.SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    assert client_address(RequestFactory().get("/", headers={"X-Forwarded-For": forwarded})) == client
