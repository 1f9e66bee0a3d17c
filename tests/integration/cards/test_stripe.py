"""The adapter, and the stand-in against the SDK's types, which Stripe generates from its OpenAPI document."""

import re
import time
from dataclasses import replace
from decimal import Decimal

import httpx
import pytest
import stripe as sdk
from django.core.exceptions import ImproperlyConfigured

from common.web.exchange import Malformed
from payments import notifications
from payments.providers import provider
from payments.providers.base import (
    BadNotification,
    CardSetup,
    KeySpent,
    LineItem,
    Misconfigured,
    Purchase,
    Refused,
    Throttled,
)
from payments.providers.stripe.events import EVENTS
from payments.providers.stripe.reading import DISPUTE_STATES
from sandbox.stripe_stand_in import Outage, StandIn, cards, pages
from sandbox.stripe_stand_in.api import PARAMETERS
from sandbox.stripe_stand_in.store import ApiError
from sandbox.stripe_stand_in.webhooks import signature
from seckill_project.environment import Environment
from tests.harness import wait_until

RESOURCES = {
    "checkout.session": sdk.checkout.Session,
    "payment_intent": sdk.PaymentIntent,
    "charge": sdk.Charge,
    "refund": sdk.Refund,
    "dispute": sdk.Dispute,
    "balance_transaction": sdk.BalanceTransaction,
    "event": sdk.Event,
    "customer": sdk.Customer,
    "payment_method": sdk.PaymentMethod,
    "setup_intent": sdk.SetupIntent,
    "payout": sdk.Payout,
}
ENUMERATED = {"object", "status", "payment_status", "mode", "type", "pending_reason", "reconciliation_status"}
EVENT = b'{"id": "evt_1", "type": "refund.created", "data": {"object": {"payment_intent": %b}}}'


def purchase(amount="10.00", currency="USD", name="Item", quantity=1):
    return Purchase("an-order", 1, Decimal(amount), currency, name, quantity, "http://127.0.0.1/back")


def allowed_values(resource, field):
    return set(re.findall(r"'([\w.]+)'", str(resource.__annotations__[field]))) - {"str"}


def test_the_stand_in_s_objects_have_only_fields_and_states_of_the_sdk(stripe):
    account = stripe.account
    intent = account.pay(provider().open(purchase(), "1").ref)
    provider().close(provider().open(purchase(), "2").ref)
    for account.new_refunds in ("succeeded", "pending", "failed"):
        account.refund(intent, 100)
    account.close_dispute(account.dispute(intent)["id"], "won")
    for number in cards.PAYS, cards.DECLINED_LATER:
        page = provider().save_card(CardSetup("a-card", "USD", "http://127.0.0.1/back", "Terms"), number)
        account.save_card(page.ref, number)
        card = provider().look_up(page.ref).card
        provider().charge(provider().prepare_charge(purchase("90.00"), card.ref, card.ref))
        provider().remove_card(card.ref)
    account.fail_payout(account.pay_out()["id"])
    assert account.objects.keys() == RESOURCES.keys()
    for kind, resource in RESOURCES.items():
        for each in account.objects[kind].values():
            assert {name for name in each if name[0] != "_"} <= resource.__annotations__.keys()
            for field in each.keys() & ENUMERATED:
                if values := allowed_values(resource, field):
                    assert each[field] in values
    assert set(EVENTS) <= allowed_values(sdk.Event, "type")
    left_out = allowed_values(sdk.Dispute, "status") ^ DISPUTE_STATES.keys()
    assert left_out == {"prevented", "warning_closed", "warning_needs_response", "warning_under_review"}


def test_the_stand_in_takes_only_parameters_of_the_sdk():
    from stripe import params

    for endpoint, names in PARAMETERS.items():
        method, path = endpoint.split()
        resource, has_id, action = path.removeprefix("checkout/").partition("/ID")
        verb = action[1:] or ("retrieve" if has_id else "list" if method == "GET" else "create")
        name = f"{resource.removesuffix('s')}_{verb}_params".title().replace("_", "")
        assert names <= getattr(params.checkout if "checkout" in path else params, name).__annotations__.keys()


def test_an_idempotency_key_replays_its_answer_even_a_500(stripe):
    assert provider().open(purchase(), "a") == provider().open(purchase(), "a")
    with pytest.raises(KeySpent, match="400"):
        provider().open(purchase("11.00"), "a")
    for stripe.api.outage in (Outage.FAILING, None):
        with pytest.raises(KeySpent, match="500"):
            provider().open(purchase(), "b")


def test_a_call_that_got_a_500_can_be_carried_out_later_and_its_key_still_replays_the_500(stripe):
    intent = stripe.account.pay(provider().open(purchase(), "a").ref)
    stripe.api.late_seconds = None
    for stripe.api.outage, held in ((Outage.FAILING_LATE, 1000), (None, 800), (None, 800)):
        with pytest.raises(KeySpent, match="500"):
            provider().refund_part(intent, Decimal(2), "USD", "1", "b")
        assert stripe.account.held() == {"an-order": held}
        stripe.api.catch_up()


@pytest.mark.parametrize(("settles_in", "rate"), [(None, 1), ("eur", 0.9137), ("kwd", 0.0307), ("jpy", 1.5713)])
def test_a_dispute_s_money_is_told_in_the_charge_s_currency_while_the_rate_drifts(stripe, settles_in, rate):
    account = stripe.account
    account.settles_in, account.exchange_rate = settles_in, rate
    session = provider().open(purchase("100.00"), "a")
    account.refund(intent := account.pay(session.ref), 4001)
    dispute = account.dispute(intent)["id"]

    def stands():
        account.exchange_rate *= 0.93
        [found] = provider().look_up(session.ref).disputes
        return found.state, f"{found.withdrawn:.2f}", f"{found.returned:.2f}"

    account.close_dispute(dispute, "lost")
    assert stands() == ("lost", "100.00", "0.00")
    account.reinstate(dispute, only_refunded=True)
    assert stands() == ("lost", "100.00", "40.01")
    assert account.held() == {}
    account.close_dispute(dispute, "won")
    assert stands() == ("won", "100.00", "100.00")
    account.appeal(dispute)
    assert stands() == ("open", "200.00", "100.00")
    account.close_dispute(dispute, "lost")
    assert stands() == ("lost", "200.00", "100.00")


def test_the_rate_limit_is_for_each_endpoint_and_spends_no_key(stripe):
    stripe.api.calls_per_second = 1
    session = provider().open(purchase(), "a")
    with pytest.raises(Throttled):  # noqa: PT012  However slow this machine is, one of these comes too soon.
        for number in range(100):
            provider().open(purchase(), key := f"b{number}")
    provider().close(session.ref)
    stripe.api.calls_per_second = 1000
    provider().open(purchase(), key)


@pytest.mark.parametrize(
    ("currency", "amount", "minor_units"),
    [("USD", "19.99", 1999), ("JPY", "500.00", 500), ("MGA", "9000.00", 9000), ("ISK", "500.00", 50000)],
)
def test_amounts_reach_stripe_in_its_own_units(stripe, currency, amount, minor_units):
    session = provider().open(purchase(amount, currency), "a")
    stripe.account.pay(session.ref)
    assert stripe.account.held() == {"an-order": minor_units}
    payment = provider().look_up(session.ref)
    assert (payment.amount, payment.currency) == (Decimal(amount), currency)


@pytest.mark.parametrize(("amount", "currency"), [("100.50", "JPY"), ("0.49", "USD")])
def test_an_amount_that_cannot_be_charged_is_refused(stripe, amount, currency):
    with pytest.raises(Refused):
        provider().open(purchase(amount, currency), "a")


def test_an_item_s_name_stays_text(stripe):
    name = "<b>A&B=[1]</b> {amount} 靴"
    session = stripe.account.get("checkout.session", provider().open(purchase(name=name), "a").ref)
    assert "&lt;b&gt;A&amp;B=[1]&lt;/b&gt; {amount} 靴" in pages.checkout(session)


def test_a_free_line_item_keeps_its_row_and_a_blank_address_is_refused(stripe):
    lines = [LineItem("Shoe", 1, Decimal(10)), LineItem("Socks", 2, Decimal(0))]
    page = provider().open(replace(purchase(), line_items=lines, ship_to_countries=["DE"]), "a")
    form = {"name": "Ann", "email": "ann@example.com", "line1": "Elm 1", "city": "Graz"}
    with httpx.Client(trust_env=False) as browser:
        assert "2 × Socks: 0.00 USD" in browser.get(page.url).text
        for field in form:
            for blank in "", "  ":
                assert "must not be blank" in browser.post(page.url, data=form | {field: blank}).text
        assert 'value="Elm 1"' in browser.post(page.url, data=form | {"city": ""}).text
        assert stripe.account.held() == {}
        assert browser.post(page.url, data=form | {"line2": ""}).status_code == 303
    assert provider().look_up(page.ref).ship_to["line2"] is None


@pytest.mark.parametrize(
    ("local_currency", "settles_in", "offered"), [(False, None, False), (True, None, True), (True, "eur", False)]
)
def test_a_buyer_may_pay_in_their_own_currency_and_the_payment_stays_in_ours(
    stripe, settings, local_currency, settles_in, offered
):
    settings.STRIPE_LOCAL_CURRENCY, stripe.account.settles_in = local_currency, settles_in
    page = provider().open(purchase(), "a")
    with httpx.Client(trust_env=False) as browser:
        assert ("8.11 GBP" in browser.get(page.url).text) == offered
        assert (browser.post(page.url, data={"currency": "gbp"}).status_code == 303) == offered
    if offered:
        assert stripe.account.get("checkout.session", page.ref)["presentment_details"]["presentment_amount"] == 811
        paid = provider().look_up(page.ref)
        assert (paid.amount, paid.currency, provider().refund(paid.ref, paid.amount, "b")[0].amount) == (10, "USD", 10)


@pytest.mark.parametrize(("wallet", "days"), [("alipay", 90), ("wechat_pay", 180)])
def test_a_wallet_pays_at_once_and_is_refunded_later_and_for_a_limited_time(stripe, settings, wallet, days):
    account, account.wallet_refund_seconds = stripe.account, 0.01
    with pytest.raises(ApiError, match="does not offer"):
        account.pay(provider().open(purchase(), "cards only").ref, {"method": wallet})
    settings.STRIPE_PAYMENT_METHODS = ["card", wallet]
    page = provider().open(purchase(), "a")
    intent = account.pay(page.ref, {"method": wallet})
    assert (page.warning, provider().look_up(page.ref).state) == (None, "paid")
    assert provider().refund_part(intent, Decimal(3), "USD", "1", "b").state == "pending"
    wait_until(lambda: provider().look_up(page.ref).refunds[0].state == "succeeded")
    with pytest.raises(ApiError, match="cannot be disputed"):
        account.dispute(intent)
    account.get("charge", account.get("payment_intent", intent)["latest_charge"])["created"] -= (days + 1) * 24 * 3600
    with pytest.raises(Refused, match=f"for {days} days"):
        provider().refund(intent, Decimal(7), "c")


def test_a_wallet_needs_the_dashboard_and_a_currency_that_it_takes(stripe, settings):
    settings.STRIPE_PAYMENT_METHODS = ["alipay", "wechat_pay"]
    assert "does not offer alipay." in provider().open(purchase(currency="CHF"), "a").warning
    stripe.account.payment_methods = {"card"}
    with pytest.raises(Misconfigured, match="No valid payment method"):
        provider().open(purchase(), "b")


@pytest.mark.parametrize("methods", ["card,sepa_debit", ",", "Alipay"])
def test_a_method_that_confirms_late_is_refused(monkeypatch, methods):
    monkeypatch.setenv("SECKILL_STRIPE_PAYMENT_METHODS", methods)
    with pytest.raises(ImproperlyConfigured, match="must be card, alipay or wechat_pay"):
        Environment().payment_methods("SECKILL_STRIPE_PAYMENT_METHODS")


def test_a_malformed_notification_is_refused(stripe):
    for body in b"", b"\xff", b"[]", b"{}", b'{"type": "refund.created"}':
        signed = signature(body, stripe.webhook_secret, time.time())
        for header in None, "", "t=1", "t=x,v1=", "t=1,v1=é", f"t={'9' * 5000},v1=a", signed:
            with pytest.raises(BadNotification):
                provider().verify(body, {"stripe-signature": header}.get)


@pytest.mark.parametrize(
    "body",
    [
        b'{"object": "v2.core.event"}',
        b"[" * 100_000,
        b'{"a":' * 900 + b"1" + b"}" * 900,
        EVENT % (b"[" * 260 + b"]" * 260),
        EVENT % rb'"\u0000"',
    ],
    ids=["thin", "too deep for json", "too deep for the SDK", "too deep to store", "with a NUL"],
)
def test_a_signed_notification_that_cannot_be_read_is_not_blamed_on_the_secret(stripe, body):
    with pytest.raises(Malformed, match="no snapshot event"):
        notifications.verify(body, lambda name: signature(body, stripe.webhook_secret, time.time()))


@pytest.mark.parametrize("parameters", [{}, {"allowed_payment_method_types": ["card"]}])
def test_the_stand_in_has_managed_payments_on_unless_a_session_turns_it_off(stripe, parameters):
    sessions = sdk.StripeClient(stripe.secret_key, base_addresses={"api": stripe.url}).v1.checkout.sessions
    line = {"quantity": 1, "price_data": {"currency": "usd", "unit_amount": 900, "product_data": {"name": "A"}}}
    parameters = {"mode": "payment", "line_items": [line], **parameters}
    with pytest.raises(sdk.InvalidRequestError, match="Managed Payments"):
        sessions.create(parameters)
    assert sessions.create(parameters | {"managed_payments": {"enabled": False}}).status == "open"


def test_a_stand_in_with_a_journal_remembers_its_money(stripe, tmp_path):
    with StandIn(journal=tmp_path / "journal") as first:
        line = {"quantity": 1, "price_data": {"currency": "usd", "unit_amount": 900, "product_data": {"name": "A"}}}
        session = first.account.create_session({"mode": "payment", "client_reference_id": "o", "line_items": {0: line}})
        first.account.refund(first.account.pay(session["id"]), 200)
    assert StandIn(journal=tmp_path / "journal").account.held() == {"o": 700}


@pytest.mark.parametrize(
    ("setting", "value", "named"),
    [
        ("PAYMENT_PROVIDER", "strype", "SECKILL_PAYMENT_PROVIDER must be"),
        ("PAYMENT_PROVIDER", "decimal.Decimal", "SECKILL_PAYMENT_PROVIDER must be"),
        ("CURRENCY", None, "need SECKILL_CURRENCY"),
        ("STRIPE_SECRET_KEY", "", "needs SECKILL_STRIPE_SECRET_KEY"),
        ("STRIPE_WEBHOOK_SECRET", "", "needs SECKILL_STRIPE_WEBHOOK_SECRET"),
        ("CHECKOUT_RETURN_URL", "", "needs SECKILL_CHECKOUT_RETURN_URL"),
        ("CHECKOUT_RETURN_URL", "/thanks", "SECKILL_CHECKOUT_RETURN_URL must be"),
    ],
)
def test_a_wrong_setting_is_named(stripe, settings, setting, value, named):
    setattr(settings, setting, value)
    with pytest.raises(ImproperlyConfigured, match=named):  # noqa: PT012
        provider().check_worker_settings()
        provider().check_web_settings()
