"""Whose failed admin logins django-axes counts together."""

from ipaddress import IPv6Network, ip_address

from django.conf import settings
from django.http import HttpRequest


def client_address(request: HttpRequest) -> str | None:
    """Behind the proxy, the last of X-Forwarded-For: the client may have written all before it."""
    forwarded = request.headers.get("X-Forwarded-For") if settings.SECURE_PROXY_SSL_HEADER else None
    try:
        address = ip_address((forwarded or request.META.get("REMOTE_ADDR", "")).rpartition(",")[2].strip())
    except ValueError:
        return None  # All such clients count as one.
    if address.version == 4:
        return str(address)
    # One IPv6 subscriber has a whole /64.
    return str(address.ipv4_mapped or IPv6Network((int(address), 64), strict=False).network_address)
