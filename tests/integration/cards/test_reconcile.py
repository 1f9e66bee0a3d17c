import io
from datetime import UTC, datetime, timedelta

import pytest
from django.core.management import CommandError, call_command

from payments.cards import provider_state, reconciling
from payments.providers import provider
from payments.providers.base import Purchase
from payments.providers.stripe import client
from tests.integration import by_hand


@pytest.fixture(autouse=True)
def small_pages(monkeypatch):
    monkeypatch.setattr(reconciling, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(reconciling, "PAGE", 2)
    monkeypatch.setattr(client, "PAGE_SIZE", 2)


def reconcile(*arguments):
    """The differences, and the summary."""
    out = io.StringIO()
    try:
        call_command("reconcile", *arguments, stdout=out)
    except CommandError as error:
        return out.getvalue().splitlines(), str(error)
    return [], out.getvalue()


def open_unknown(order_sn, deployment):
    purchase = Purchase(order_sn, 1, 5, "USD", "A", 1, "http://127.0.0.1", deployment=deployment)
    return provider().open(purchase, order_sn).ref


def test_every_kind_of_difference_is_named(shop):
    by_hand.item(2)
    account = shop.account
    bought = [shop.buy(goods_id=2) for _ in range(5)]
    undone = account.refund(bought[3][1], 100)
    shop.hear()
    unheard = shop.check_out()
    assert "Differences: 0." in reconcile()[1]

    unheard_intent = shop.pay(unheard)
    refund = account.refund(bought[0][1], 250)
    dispute = account.dispute(bought[1][1])
    del account.objects["checkout.session"][shop.session(bought[2][0])["id"]]
    account.update_refund(undone["id"], "failed")
    foreign, lost = (open_unknown(sn, provider_state.deployment()) for sn in "ab")
    account.pay(open_unknown("c", "another deployment"))
    account.pay(foreign, metadata={})
    lost_intent = account.pay(lost)

    differences, summary = reconcile()
    assert set(differences) == {
        f"order {unheard}: payment {unheard_intent} is 10.00 at the provider, and 0.00 in the ledger",
        f"order {bought[0][0]}: refund {refund['id']} is 2.50 at the provider, and 0.00 in the ledger",
        f"order {bought[1][0]}: dispute {dispute['id']} is 10.00 at the provider, and 0.00 in the ledger",
        f"order {bought[2][0]}: payment {bought[2][1]} is 0.00 at the provider, and 10.00 in the ledger",
        f"order {bought[3][0]}: refund {undone['id']} is 0.00 at the provider, and 1.00 in the ledger",
        f"session {lost}: payment {lost_intent} of 5.00 USD belongs to no checkout of ours",
    }
    assert summary.endswith(": 7. Differences: 6.")
    assert reconcile("--to", "2020-01-01")[1].endswith(": 0. Differences: 0.\n")


def test_a_payment_at_the_edge_of_the_period_is_no_difference(shop):
    order_sn, _ = shop.buy()
    shop.session(order_sn)["created"] += 7200
    assert reconcile("--to", (datetime.now(UTC) + timedelta(hours=1)).isoformat())[1].endswith(": 1. Differences: 0.\n")


def test_balances_have_no_provider_to_compare_with(databases):
    assert "there is no provider" in reconcile()[1]
