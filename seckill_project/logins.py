"""Whose failed admin logins django-axes counts together."""

from ipaddress import IPv4Address, IPv6Address, IPv6Network, ip_address

from django.conf import settings
from django.http import HttpRequest


def client_address(request: HttpRequest) -> str | None:
    """None if the address cannot be read. All such clients count as one."""
    forwarded = request.headers.get("X-Forwarded-For") if settings.SECURE_PROXY_SSL_HEADER else None
    # Each proxy appends the address that it was called from. The client may have written all before its own.
    for hop in reversed((forwarded or request.META.get("REMOTE_ADDR", "")).split(",")):
        address = _address_in(hop.strip())
        if address is None or not any(address in network for network in settings.TRUSTED_PROXIES):
            break
    if isinstance(address, IPv6Address):  # One IPv6 subscriber has a whole /64.
        address = IPv6Network((int(address), 64), strict=False).network_address
    return str(address) if address else None


def _address_in(hop: str) -> IPv4Address | IPv6Address | None:
    """Some proxies add the port, as in 192.0.2.1:4711 or [2001:db8::1]:4711."""
    if hop.startswith("["):
        hop = hop[1:].partition("]")[0]
    elif hop.count(":") == 1:
        hop = hop.partition(":")[0]
    try:
        address = ip_address(hop)
    except ValueError:
        return None
    return (address.ipv4_mapped or address) if isinstance(address, IPv6Address) else address
