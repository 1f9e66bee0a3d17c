"""A shop whose pages call the API themselves: its settings, and a token for each buyer."""

import functools
import secrets
import time
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import jwt
from cryptography.hazmat.primitives.asymmetric import rsa
from cryptography.hazmat.primitives.serialization import Encoding, PublicFormat

ORIGIN = "https://shop.example"
ISSUER = "https://login.example"


class Logins(NamedTuple):
    settings: dict[str, str]
    tokens: list[str]  # Of the buyers b0, b1 and so on.


@functools.cache  # An RS256 signature takes up to a millisecond.
def sign(algorithm: str, buyers: int) -> Logins:
    settings = {"SECKILL_JWT_ISSUER": ISSUER, "SECKILL_JWT_AUDIENCE": "seckill", "SECKILL_CORS_ORIGINS": ORIGIN}
    key: str | rsa.RSAPrivateKey
    if algorithm == "HS256":
        key = settings["SECKILL_JWT_SECRET"] = secrets.token_urlsafe(32)
    else:
        key = rsa.generate_private_key(65537, 2048)
        pem = key.public_key().public_bytes(Encoding.PEM, PublicFormat.SubjectPublicKeyInfo)
        settings["SECKILL_JWT_PUBLIC_KEY"] = pem.decode()
    now = int(time.time())
    claims = {"iss": ISSUER, "aud": "seckill", "iat": now, "exp": now + 86400}

    def token(buyer: int) -> str:
        return jwt.encode(claims | {"sub": f"b{buyer}"}, key, algorithm, {"kid": "one"})

    with ThreadPoolExecutor(2) as signers:
        return Logins(settings, list(signers.map(token, range(buyers))))
