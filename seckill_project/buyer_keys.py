"""The settings that say who signs buyers' tokens: a shared secret, public keys, or an identity provider's JWKS."""

import re
from ipaddress import ip_address
from urllib.parse import urlsplit

from cryptography import x509
from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from django.core.exceptions import ImproperlyConfigured

from common.web.signing_keys import Key, public_key
from seckill_project.environment import Environment

SIGNERS = ("SECKILL_JWT_SECRET", "SECKILL_JWT_PUBLIC_KEY", "SECKILL_JWT_JWKS_URL")


def fixed_keys(env: Environment) -> list[Key]:
    secret = env.text("SECKILL_JWT_SECRET")
    if secret.startswith("-----BEGIN"):
        raise ImproperlyConfigured("SECKILL_JWT_SECRET is a shared secret; a PEM key goes in SECKILL_JWT_PUBLIC_KEY.")
    expected = "RSA, EC or Ed25519 public keys or certificates in PEM"
    public: list[Key] = env.parsed("SECKILL_JWT_PUBLIC_KEY", [], _public_keys, expected)
    given = [name for name in SIGNERS if env.text(name)]
    if len(given) > 1:
        raise ImproperlyConfigured(f"Set {given[0]} or {given[1]}, not both.")
    # A provider's keys often sign for other tenants too, and only the issuer tells those apart.
    if env.text("SECKILL_JWT_JWKS_URL") and not env.text("SECKILL_JWT_ISSUER"):
        raise ImproperlyConfigured(
            "SECKILL_JWT_ISSUER is required with SECKILL_JWT_JWKS_URL: set it to your tokens' iss."
        )
    if given and not (secret or env.text("SECKILL_JWT_AUDIENCE") or env.text("SECKILL_JWT_ISSUER")):
        raise ImproperlyConfigured(f"SECKILL_JWT_AUDIENCE or SECKILL_JWT_ISSUER is required with {given[0]}.")
    return [Key(secret.encode(), ["HS256"])] if secret else public


def jwks_url(env: Environment) -> str:
    url = env.web_url("SECKILL_JWT_JWKS_URL")
    if url.startswith("http:") and not _is_loopback(urlsplit(url).hostname or ""):
        raise ImproperlyConfigured("SECKILL_JWT_JWKS_URL must be an https URL, or an http one on loopback.")
    return url


def _is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def _public_keys(text: str) -> list[Key]:
    blocks = re.split(r"(?=-----BEGIN )", text.replace("\\n", "\n"))[1:]
    if not blocks:
        raise ValueError
    try:
        return [public_key(_load(block.encode())) for block in blocks]
    except UnsupportedAlgorithm:
        raise ValueError from None


def _load(pem: bytes) -> object:
    """A certificate only carries the key: its dates and its issuer are not looked at."""
    if pem.startswith(b"-----BEGIN CERTIFICATE"):
        return x509.load_pem_x509_certificate(pem).public_key()
    return load_pem_public_key(pem)
