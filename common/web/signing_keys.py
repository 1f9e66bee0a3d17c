"""The keys that verify buyers' tokens. A key's type fixes its algorithms, so a token cannot choose its own."""

import logging
import threading
import time
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jwt
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 60.0  # So a key that the provider has withdrawn works for this long.
COOLDOWN_SECONDS = 5.0  # Between two fetches, however many tokens name an unknown key.
FETCH_SECONDS = 5.0


class Key(NamedTuple):
    material: Any
    algorithms: list[str]
    id: str | None = None


def public_key(key: object, key_id: str | None = None) -> Key:
    match key:
        case rsa.RSAPublicKey():
            return Key(key, ["RS256", "RS384", "RS512", "PS256", "PS384", "PS512"], key_id)
        case ec.EllipticCurvePublicKey():
            return Key(key, [{384: "ES384", 521: "ES512"}.get(key.key_size, "ES256")], key_id)
        case ed25519.Ed25519PublicKey():
            return Key(key, ["EdDSA"], key_id)
    raise ValueError("not an RSA, EC or Ed25519 public key")


class FixedKeys:
    def __init__(self, keys: Sequence[Key]) -> None:
        self.keys = keys

    def refresh(self) -> Future[None] | None:
        return None


class PublishedKeys(FixedKeys):
    """An identity provider's JWKS. It is fetched on a thread, and kept for as long as the provider is down."""

    def __init__(self, url: str) -> None:
        super().__init__([])
        # Some providers turn away Python's default User-Agent.
        self._client = jwt.PyJWKClient(
            url, cache_jwk_set=False, timeout=FETCH_SECONDS, headers={"User-Agent": "Seckill"}
        )
        self._published: Any = None
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="jwks")
        self._lock = threading.Lock()
        self._fetching = self._thread.submit(self._fetch)
        self._next_at = 0.0
        threading.Thread(target=self._keep_fresh, name="jwks-timer", daemon=True).start()

    def refresh(self) -> Future[None] | None:
        """The fetch that is under way, which this starts unless the last was just now."""
        with self._lock:
            if self._fetching.done():
                if time.monotonic() < self._next_at:
                    return None
                self._next_at = time.monotonic() + COOLDOWN_SECONDS
                self._fetching = self._thread.submit(self._fetch)
            return self._fetching

    def _keep_fresh(self) -> None:
        while True:
            time.sleep(REFRESH_SECONDS)
            self.refresh()

    def _fetch(self) -> None:
        try:
            published = self._client.fetch_data()["keys"]
            if published != self._published:
                self.keys, self._published = [key for jwk in published if (key := _usable(jwk))], published
        except (jwt.PyJWTError, OSError, ValueError, LookupError, TypeError) as error:
            logger.warning("SECKILL_JWT_JWKS_URL gave no key set, so %d keys are kept: %r", len(self.keys), error)


def _usable(jwk: Any) -> Key | None:
    """A set may also hold keys for encryption, and of types that sign nothing here."""
    try:
        key = public_key(jwt.PyJWK(jwk).key, jwk.get("kid"))
    except (jwt.PyJWTError, ValueError, AttributeError):
        return None
    if jwk.get("use", "sig") != "sig":
        return None
    return key._replace(algorithms=[name for name in key.algorithms if jwk.get("alg", name) == name])
