import asyncio
import json
import os
import random
import threading
import time
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from cryptography import x509
from cryptography.hazmat.primitives import hashes
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from cryptography.hazmat.primitives.serialization import Encoding
from django.core.exceptions import ImproperlyConfigured
from jwt.utils import base64url_encode

from common.refusals import Code, Refusal
from common.web import signing_keys, tokens
from common.web.buyer_tokens import Expected, UnknownSigner, buyer_in
from common.web.signing_keys import FixedKeys, PublishedKeys, public_key
from seckill_project import buyer_keys
from seckill_project.environment import Environment
from tests.acceptance.shop.support import public_pem
from tests.harness import wait_until

RSA, NEXT_RSA = (rsa.generate_private_key(65537, 2048) for _ in range(2))
EC, ED = ec.generate_private_key(ec.SECP256R1()), ed25519.Ed25519PrivateKey.generate()
KEYS = [public_key(key.public_key()) for key in (RSA, EC, ED)]
EXPECTED = Expected("https://login.example", ["seckill"])


def token(key=RSA, algorithm="RS256", headers=None, **claims):
    """A claim given as None is left out."""
    claims = {"sub": "ann", "exp": time.time() + 600, "iss": EXPECTED.issuer, "aud": "seckill"} | claims
    payload = json.dumps({name: value for name, value in claims.items() if value is not None}).encode()
    return jwt.PyJWS().encode(payload, key, algorithm, headers)


def verdict(text, keys=KEYS, expected=EXPECTED):
    try:
        return buyer_in(text.encode(), keys, expected)[0]
    except Refusal as refusal:
        return refusal


@pytest.mark.parametrize(("key", "algorithm"), [(RSA, "RS256"), (RSA, "PS512"), (EC, "ES256"), (ED, "EdDSA")])
def test_any_of_the_keys_may_sign(key, algorithm):
    assert verdict(token(key, algorithm)) == "ann"


def test_a_fast_clock_and_a_long_subject_are_fine():
    soon = int(time.time()) + 30
    assert verdict(token(iat=soon, nbf=soon, sub="s" * 255)) == "s" * 255


@pytest.mark.parametrize(
    ("claim", "value"),
    [
        *(("exp", value) for value in (1, None, "soon", [])),
        *(("nbf", value) for value in (2**40, "soon")),
        *(("iss", value) for value in (None, "https://login.example/", "https://login", ["https://login.example"])),
        *(("aud", value) for value in (None, "seckill-2", ["other"], {"seckill": 1})),
        *(("sub", value) for value in (None, "", "s" * 256, True)),
    ],
)
def test_a_wrong_claim_is_named_only_if_the_signature_is_right(claim, value):
    assert f"its {claim} " in verdict(token(**{claim: value})).detail
    assert "its" not in verdict(token(NEXT_RSA, **{claim: value})).detail


@pytest.mark.parametrize(
    ("claims", "named"),
    [
        ({"aud": "intranet"}, "aud"),
        ({"aud": ["intranet", "https://login.example/userinfo"], "azp": "seckill"}, "aud"),  # Auth0
        ({"aud": None, "client_id": "intranet", "token_use": "access"}, "client_id"),  # Cognito
        ({"aud": None, "azp": "intranet", "typ": "Bearer"}, "azp"),  # Keycloak
    ],
)
@pytest.mark.parametrize("audiences", [[], ["seckill"]])
def test_another_applications_token_is_refused(claims, named, audiences):
    assert f"its {named} " in verdict(token(**claims), expected=Expected(EXPECTED.issuer, audiences)).detail


@pytest.mark.parametrize(
    ("claims", "audiences"),
    [
        ({"aud": None}, []),
        ({"aud": None, "azp": "https://shop.example", "sts": "active"}, []),  # Clerk
        ({"aud": None, "client_id": "seckill", "token_use": "access"}, ["seckill"]),  # Cognito
        ({"aud": ["seckill", "account"], "azp": "storefront", "typ": "Bearer"}, ["seckill"]),  # Keycloak
        ({"aud": "authenticated", "is_anonymous": False, "amr": [{"method": "otp"}]}, ["authenticated"]),  # Supabase
        ({"aud": "app", "firebase": {"sign_in_provider": "password"}}, ["site", "app"]),
        ({"headers": {"typ": "at+jwt"}, "client_id": "storefront"}, ["seckill"]),  # RFC 9068
    ],
)
def test_the_shops_own_token_passes_in_each_providers_layout(claims, audiences):
    assert verdict(token(**claims), expected=Expected(EXPECTED.issuer, audiences)) == "ann"


@pytest.mark.parametrize(
    "claims",
    [
        {"typ": "Refresh"},
        {"typ": "Offline"},
        {"typ": "Logout"},
        {"token_use": "refresh"},
        {"token_type": "refresh"},
        {"type": "refresh"},
        {"headers": {"typ": "logout+jwt"}},
        {"headers": {"typ": "rt+jwt"}},
        {"events": {"http://schemas.openid.net/event/backchannel-logout": {}}},
        {"sts": "pending"},
        {"is_anonymous": True},
        {"isAnonymous": True},
        {"firebase": {"sign_in_provider": "anonymous"}},
        {"amr": ["unauthenticated"]},
    ],
    ids=str,
)
def test_refresh_tokens_logout_tokens_and_unfinished_or_anonymous_sign_ins_are_no_buyers(claims):
    assert verdict(token(**claims)).code == Code.UNAUTHORIZED


def test_with_a_public_key_and_no_issuer_another_tenants_token_is_refused():
    by_audience = Expected(None, ["seckill"])
    assert verdict(token(iss=None), expected=by_audience) == "ann"
    assert "its iss " in verdict(token(iss="https://login.example/other-tenant"), expected=by_audience).detail


def test_a_token_cannot_choose_its_algorithm_or_demand_an_extension():
    _, claims, _ = token().split(".")
    signed = f"{base64url_encode(json.dumps({'alg': 'HS256'}).encode()).decode()}.{claims}"
    by_the_public_key = jwt.get_algorithm_by_name("HS256").sign(signed.encode(), public_pem(RSA).encode())
    forged = [f"{signed}.{base64url_encode(by_the_public_key).decode()}", token(None, "none")]
    for text in [*forged, token(headers={"crit": ["x"], "x": 1}), "", "..", "W10.W10.W10"]:
        assert verdict(text).code == Code.UNAUTHORIZED


def test_no_token_is_accepted_that_pyjwt_refuses_and_only_damage_makes_a_difference():
    def pyjwt_accepts(text):
        options = {"require": ["exp", "sub"], "verify_iat": False}
        try:
            return bool(
                jwt.decode(text, ED.public_key(), ["EdDSA"], options, audience="seckill", issuer=EXPECTED.issuer)
            )
        except (jwt.PyJWTError, TypeError):
            return False

    draw, now = random.Random(1), int(time.time())
    values = [None, "", "seckill", ["seckill"], ["other"], EXPECTED.issuer, now - 600, now + 600, str(now + 600), {}]
    for claim in ("exp", "nbf", "iss", "aud"):
        for value in values:
            text = token(ED, "EdDSA", **{claim: value})
            assert (verdict(text) == "ann") == pyjwt_accepts(text), (claim, value)
    whole = token(ED, "EdDSA")
    for _ in range(500):
        at = draw.randrange(len(whole) - 1)  # The last character has bits that stand for nothing.
        damaged = whole[:at] + draw.choice(["", *"Aa0-_+/=. é"]) + whole[at + draw.randrange(2) :]
        assert verdict(damaged) != "ann" or pyjwt_accepts(damaged), damaged


def test_a_remembered_token_still_expires_and_goes_with_its_key(monkeypatch):
    signers = FixedKeys(KEYS)
    known, header = tokens.Tokens([], signers, EXPECTED), f"Bearer {token()}"
    assert known.identify(header) is known.identify(header)
    with monkeypatch.context() as patched:
        later = time.time() + 601
        patched.setattr(time, "time", lambda: later)
        with pytest.raises(Refusal, match="expired"):
            known.identify(header)
    signers.keys = KEYS[1:]
    with pytest.raises(UnknownSigner):
        known.identify(header)


def jwk(key, kid, **more):
    return jwt.get_algorithm_by_name("RS256").to_jwk(key.public_key(), as_dict=True) | {"kid": kid, **more}


@pytest.fixture
def provider():
    class Jwks(BaseHTTPRequestHandler):
        def do_GET(self):
            server.fetches += 1
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps(server.document).encode())

    def buyer(text):
        try:
            asyncio.run(server.tokens.fetch_newer_keys())
            return server.tokens.identify(f"Bearer {text}").buyer
        except Refusal as refusal:
            return refusal.code

    def publish(document):
        server.document = document
        server.signers = PublishedKeys(f"http://127.0.0.1:{server.server_port}/")
        server.tokens = tokens.Tokens([], server.signers, EXPECTED)

    with ThreadingHTTPServer(("127.0.0.1", 0), Jwks) as server:
        server.fetches, server.publish, server.buyer = 0, publish, buyer
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.signers.refresh = lambda: None  # Its timer outlives the test.
        server.shutdown()


def test_unknown_key_ids_cause_no_fetch_each(provider, monkeypatch):
    monkeypatch.setattr(signing_keys, "COOLDOWN_SECONDS", 3600)
    provider.publish({"keys": [jwk(RSA, "old")]})
    assert {provider.buyer(token(headers={"kid": f"unknown-{n}"})) for n in range(30)} == {Code.UNAUTHORIZED}
    assert provider.fetches <= 2


def test_keys_are_kept_through_nonsense_and_replaced_by_a_new_set(provider, monkeypatch):
    monkeypatch.setattr(signing_keys, "COOLDOWN_SECONDS", 0)
    old, new = token(headers={"kid": "old"}), token(NEXT_RSA, headers={"kid": "new"})
    provider.publish("<html>")
    assert provider.buyer(old) == Code.UNAVAILABLE
    for provider.document in ({"keys": [jwk(RSA, "old")]}, "<html>", {"error": "busy"}, {"keys": 7}):
        assert (provider.buyer(old), provider.buyer(new)) == ("ann", Code.UNAUTHORIZED)
    provider.document = {"keys": [jwk(NEXT_RSA, "new")]}
    assert (provider.buyer(old), provider.buyer(new)) == (Code.UNAUTHORIZED, "ann")


def test_a_withdrawn_key_stops_with_no_request_to_prompt_a_fetch(provider, monkeypatch):
    monkeypatch.setattr(signing_keys, "COOLDOWN_SECONDS", 0)
    monkeypatch.setattr(signing_keys, "REFRESH_SECONDS", 0.01)
    provider.publish({"keys": [jwk(RSA, "old")]})
    assert provider.buyer(token()) == "ann"
    provider.document = {"keys": [jwk(NEXT_RSA, "new")]}
    seen = provider.fetches
    wait_until(lambda: provider.fetches > seen + 1)
    with pytest.raises(UnknownSigner):
        provider.tokens.identify(f"Bearer {token()}")


def test_a_published_key_signs_only_as_it_says_and_a_published_secret_never(provider):
    secret = {"kty": "oct", "k": base64url_encode(b"s" * 32).decode()}
    provider.publish({"keys": ["junk", secret, jwk(NEXT_RSA, "e", use="enc"), jwk(RSA, "r", alg="RS256")]})
    assert provider.buyer(token()) == "ann"
    for text in (token(b"s" * 32, "HS256"), token(NEXT_RSA), token(RSA, "PS256")):
        assert provider.buyer(text) == Code.UNAUTHORIZED


def settings_from(monkeypatch, **values):
    for name in [name for name in os.environ if name.startswith("SECKILL_JWT_")]:
        monkeypatch.delenv(name)
    for name, value in values.items():
        monkeypatch.setenv(f"SECKILL_JWT_{name.upper()}", value)
    return buyer_keys.fixed_keys(Environment()), buyer_keys.jwks_url(Environment())


def test_every_pem_key_and_certificate_counts(monkeypatch):
    name, day = x509.Name.from_rfc4514_string("CN=login"), datetime(2020, 1, 1, tzinfo=UTC)
    certificate = x509.CertificateBuilder(name, name, NEXT_RSA.public_key(), 1, day, day).sign(
        NEXT_RSA, hashes.SHA256()
    )
    pems = public_pem(RSA) + certificate.public_bytes(Encoding.PEM).decode() + public_pem(EC).replace("\n", "\\n")
    keys, _ = settings_from(monkeypatch, public_key=pems, issuer=EXPECTED.issuer)
    assert [verdict(text, keys) for text in (token(), token(NEXT_RSA), token(EC, "ES256"))] == ["ann"] * 3


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"jwks_url": "login.example/keys", "issuer": "i"}, "SECKILL_JWT_JWKS_URL must be"),
        ({"jwks_url": "http://login.example/keys", "issuer": "i"}, "SECKILL_JWT_JWKS_URL must be an https"),
        ({"jwks_url": "https://login.example/keys", "audience": "seckill"}, "SECKILL_JWT_ISSUER is required"),
        ({"jwks_url": "https://login.example/keys", "secret": "s" * 32}, "not both"),
        ({"public_key": public_pem(RSA) + public_pem(EC)[:60], "issuer": "i"}, "SECKILL_JWT_PUBLIC_KEY must be"),
    ],
    ids=["no scheme", "plain http", "no issuer", "two signers", "half a key"],
)
def test_a_wrong_setting_is_named(monkeypatch, values, named):
    with pytest.raises(ImproperlyConfigured, match=named):
        settings_from(monkeypatch, **values)
