"""drand's quicknet: a public beacon that signs each round's number, one round every three seconds.

Nobody knows a round's signature before its time, and anyone can check it afterwards. So the relay needs no trust.
"""

import hashlib
from datetime import UTC, datetime
from http.client import HTTPException
from urllib.request import Request, urlopen

import orjson
from py_arkworks_bls12381 import GT, G1Point, G2Point

CHAIN_HASH = "52db9ba70e0cc0f6eaf7803dd07447a1f5477735fd3f661792ba94600c84e971"
PUBLIC_KEY = (
    "83cf0f2896adee7eb8b5f01fcad3912212c437e0073e911fb90022d3e760183c8c4b450b6a0a6c3ac6a5776a2d106451"
    "0d1fec758c921cc22b0e17e63aaf4bcb5ed66304de9cf809bd274ca73bab4af5a6e9c76a4bc09e76eae8991ef5ece45a"
)
GENESIS = 1692803367  # The Unix time of round 1.
PERIOD_SECONDS = 3
HASH_DOMAIN = b"BLS_SIG_BLS12381G1_XMD:SHA-256_SSWU_RO_NUL_"

TIMEOUT_SECONDS = 3
MAX_ANSWER_BYTES = 4096


class BeaconUnavailable(Exception):
    """The relay gave no signature, or a false one."""


def time_of(round_number: int) -> datetime:
    return datetime.fromtimestamp(GENESIS + (round_number - 1) * PERIOD_SECONDS, UTC)


def is_genuine(round_number: int, signature: str) -> bool:
    """Only the one spelling of a signature passes, since the draw hashes its text."""
    try:
        point = G1Point.from_compressed_bytes(bytes.fromhex(signature))
    except ValueError:
        return False
    message = G1Point.hash_to_curve(hashlib.sha256(round_number.to_bytes(8)).digest(), HASH_DOMAIN)
    public_key = G2Point.from_compressed_bytes(bytes.fromhex(PUBLIC_KEY))
    is_signed = GT.pairing(point, G2Point()) == GT.pairing(message, public_key)
    return is_signed and bytes(point.to_compressed_bytes()).hex() == signature


def fetch_signature(relay_url: str, round_number: int) -> str:
    """The round's checked signature, in hex. Raises BeaconUnavailable."""
    if not relay_url:
        raise BeaconUnavailable("SECKILL_DRAND_URL is not set")
    url = f"{relay_url.removesuffix(f'/{CHAIN_HASH}')}/{CHAIN_HASH}/public/{round_number}"
    try:
        with urlopen(Request(url, headers={"User-Agent": "seckill"}), timeout=TIMEOUT_SECONDS) as answer:
            signature = str(orjson.loads(answer.read(MAX_ANSWER_BYTES))["signature"]).lower()
    except (OSError, HTTPException) as error:
        raise BeaconUnavailable(f"the relay did not give round {round_number}: {error}") from None
    except (ValueError, LookupError, TypeError):
        raise BeaconUnavailable(f"the relay's answer for round {round_number} has no signature") from None
    if not is_genuine(round_number, signature):
        raise BeaconUnavailable(f"the relay's signature for round {round_number} is not quicknet's")
    return signature
