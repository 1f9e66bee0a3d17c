"""The key that verifies buyers' tokens. Its type fixes the algorithms, so a token cannot choose its own."""

from typing import Any

from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import load_pem_public_key
from django.core.exceptions import ImproperlyConfigured

from seckill_project.environment import Environment


def key_and_algorithms(env: Environment) -> tuple[Any, list[str]]:
    secret = env.text("SECKILL_JWT_SECRET")
    public = env.parsed("SECKILL_JWT_PUBLIC_KEY", None, _public_key, "an RSA, EC or Ed25519 public key in PEM")
    if secret.startswith("-----BEGIN"):
        raise ImproperlyConfigured("SECKILL_JWT_SECRET is a shared secret; a PEM key goes in SECKILL_JWT_PUBLIC_KEY.")
    if public is None:
        return (secret.encode(), ["HS256"]) if secret else (None, [])
    if secret:
        raise ImproperlyConfigured("Set SECKILL_JWT_SECRET or SECKILL_JWT_PUBLIC_KEY, not both.")
    if not env.text("SECKILL_JWT_AUDIENCE"):
        raise ImproperlyConfigured("SECKILL_JWT_AUDIENCE is required with SECKILL_JWT_PUBLIC_KEY.")
    return public


def jwks_url(env: Environment) -> str:
    return env.web_url("SECKILL_JWT_JWKS_URL")


def _public_key(pem: str) -> tuple[Any, list[str]]:
    key = load_pem_public_key(pem.replace("\\n", "\n").encode())
    match key:
        case rsa.RSAPublicKey():
            return key, ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"]
        case ec.EllipticCurvePublicKey():
            return key, [{384: "ES384", 521: "ES512"}.get(key.key_size, "ES256")]
        case ed25519.Ed25519PublicKey():
            return key, ["EdDSA"]
    raise ValueError
