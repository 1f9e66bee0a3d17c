"""Tokens from an OpenID Connect server that is not ours."""

import httpx
from oidc_provider_mock import run_server_in_thread

from sandbox.embedded.ports import free_port
from tests.acceptance.shop.support import another_web, bearer, new_item, problem
from tests.harness import wait_until


def log_in(issuer, user):
    """The authorization code flow, as a storefront runs it."""
    app = {"client_id": "storefront", "redirect_uri": "http://localhost/back"}
    with httpx.Client(base_url=issuer, trust_env=False) as provider:
        asked = app | {"response_type": "code", "scope": "openid"}
        code = httpx.URL(provider.post("/oauth2/authorize", params=asked, data={"sub": user}).headers["Location"])
        grant = app | {"grant_type": "authorization_code", "code": code.params["code"], "client_secret": "any"}
        return bearer(provider.post("/oauth2/token", data=grant).json()["id_token"])


def test_buyers_order_across_a_key_rotation_and_while_the_provider_is_down(shop, monkeypatch):
    monkeypatch.setenv("AUTHLIB_INSECURE_TRANSPORT", "1")
    item, port = new_item(shop, stock=100), free_port()
    issuer, long_name = f"http://localhost:{port}", "oidc|" + "a" * 250
    settings = {"SECKILL_JWT_SECRET": "", "SECKILL_JWT_JWKS_URL": f"{issuer}/jwks", "SECKILL_JWT_ISSUER": issuer}
    settings["SECKILL_JWT_AUDIENCE"] = "storefront"
    with another_web(shop, "serve", "--port", env=settings) as web:

        def order(token):
            return web.post("/api/orders", json={"goodsId": item}, headers=token)

        with run_server_in_thread(port):  # Each start makes a new key.
            first, unused = log_in(issuer, long_name), log_in(issuer, "bob")
            assert wait_until(lambda: order(first).json().get("userId")) == long_name
            refused = order(log_in(f"http://127.0.0.1:{port}", "eve"))
            assert (problem(refused), "its iss " in refused.text) == ((401, "unauthorized"), True)

        failures = web.process.output().count("gave no key set")
        wait_until(lambda: order(bearer("e30.e30.e30")) and web.process.output().count("gave no key set") > failures)
        assert order(unused).json()["userId"] == "bob"

        with run_server_in_thread(port):
            rotated = log_in(issuer, "cy")
            assert wait_until(lambda: order(rotated).json().get("userId")) == "cy"
        assert problem(order(first)) == (401, "unauthorized")
